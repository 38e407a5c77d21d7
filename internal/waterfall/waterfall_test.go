package waterfall

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func at(seconds float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(seconds * float64(time.Second)))
}

// story has children before parents, as spans end.
func story() []Span {
	var spans []Span
	for i := range 27 {
		spans = append(spans, Span{ID: fmt.Sprint(i), Parent: "drain", Name: fmt.Sprint("pod shop/web-", i), Group: "pods", Start: at(0.5), End: at(2 + float64(i)/26), Note: "evicted"})
	}
	return append(spans,
		Span{Parent: "drain", Name: "pod shop/db-0", Group: "pods", Start: at(0.5), End: at(8), Status: Blocked, Note: "blocked by the budget shop/db, then deleted"},
		Span{Parent: "run", Name: "cordon", Start: at(0.25), End: at(0.27)},
		Span{Parent: "run", Name: "surge", Start: at(0.3), End: at(0.3), Status: Skipped},
		Span{ID: "drain", Parent: "run", Name: "drain", Start: at(0.5), End: at(8)},
		Span{Parent: "run", Name: "webhook", Start: at(8), End: at(10), Status: Failed, Note: "503"},
		Span{ID: "run", Name: "spot-interruption", Start: at(0), End: at(10)},
	)
}

func TestCrowdSharesARowAndTheBlockedPodStandsOut(t *testing.T) {
	want := `
                         0─────────────────────────────────10.0s
spot-interruption  10.0s ■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■
  cordon            20ms  ■
  surge              0ms  ·                                      skipped
  drain             7.5s   ■■■■■■■■■■■■■■■■■■■■■■■■■■■■■
    pods ×27        2.5s   ≡≡≡≡≡≡≡≡≡≡                            evicted
    pod shop/db-0   7.5s   ■■■■■■■■■■■■■■■■■■■■■■■■■■■■■
      └ blocked by the budget shop/db, then deleted
  webhook           2.0s                                ■■■■■■■■ failed: 503
`
	if diff := cmp.Diff(want, "\n"+Text(story(), Options{Width: 76})); diff != "" {
		t.Error(diff)
	}
	colored := Text(story(), Options{Width: 76, Color: true})
	if !strings.Contains(colored, "\x1b[31m") || regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(colored, "") != want[1:] {
		t.Errorf("colour changes more than colour:\n%s", colored)
	}
}

func TestManyTroubledSpansAreCounted(t *testing.T) {
	var spans []Span
	for i := range 100 {
		spans = append(spans,
			Span{Name: fmt.Sprint("pod ", i), Group: "pods", Start: at(0), End: at(1), Status: Blocked},
			Span{Name: "POST hooks.example", Start: at(1), End: at(2), Status: Failed})
	}
	got := Text(spans, Options{})
	if strings.Count(got, "\n") != 13 || !strings.Contains(got, "pods ×90") || !strings.Contains(got, "POST hooks.example ×100") {
		t.Error(got)
	}
}

func TestAnyTraceFitsItsTerminal(t *testing.T) {
	id, moment := rapid.SampledFrom([]string{"", "a", "b", "c"}), rapid.Map(rapid.Float64Range(0, 1e7), at)
	span := rapid.Custom(func(t *rapid.T) Span {
		return Span{
			ID: id.Draw(t, "id"), Parent: id.Draw(t, "parent"), Group: id.Draw(t, "group"), Name: rapid.String().Draw(t, "name") + "\x1b[2J\n漢字", Note: rapid.String().Draw(t, "note"),
			Start: moment.Draw(t, "start"), End: moment.Draw(t, "end"), Status: Status(rapid.IntRange(0, 3).Draw(t, "status")),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		spans, width := rapid.SliceOf(span).Draw(t, "spans"), rapid.IntRange(40, 200).Draw(t, "width")
		for line := range strings.SplitSeq(Text(spans, Options{Width: width}), "\n") {
			if columns(line) > width || strings.Contains(line, "\x1b") {
				t.Fatalf("%d columns: %q", columns(line), line)
			}
		}
	})
}
