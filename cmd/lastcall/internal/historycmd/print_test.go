package historycmd

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

func TestTableShowsHarmThatIsNoPodsAndNoServices(t *testing.T) {
	var calm row
	calm.Outcome = engine.Success
	harmful := calm
	harmful.Harm = "The node stayed in its load balancers."
	var out strings.Builder
	printTable(&out, []row{calm, harmful}, time.Time{})
	if lines := strings.Split(out.String(), "\n"); strings.Contains(lines[1], "harm") || !strings.Contains(lines[2], "success, with harm") {
		t.Errorf("got\n%s", out.String())
	}
}
