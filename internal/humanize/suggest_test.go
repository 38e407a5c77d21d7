package humanize_test

import (
	"testing"

	"github.com/lastcall-dev/lastcall/internal/humanize"
)

func TestHintNamesACloseChoiceOrElseAll(t *testing.T) {
	choices := []string{"drain", "cordon", "spot-interruption"}
	const all = "; the choices are cordon, drain, spot-interruption"
	for word, want := range map[string]string{
		"drian":             `; did you mean "drain"?`,
		"SPOT_INTERRUPTION": `; did you mean "spot-interruption"?`,
		"spot":              `; did you mean "spot-interruption"?`,
		"reboot":            all,
		"ｗｅｂｈｏｏｋ":           all,
		"":                  all,
	} {
		if got := humanize.Hint(word, choices); got != want {
			t.Errorf("%q: got %q", word, got)
		}
	}
}
