package waterfall

import (
	"encoding/xml"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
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

func svgTexts(t rapid.TB, svg string) []string {
	var picture struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(svg), &picture); err != nil || strings.Contains(svg, `"NaN`) {
		t.Fatalf("%v in\n%s", err, svg)
	}
	return picture.Texts
}

func TestSVGKeepsTextAsText(t *testing.T) {
	const name = `<b>&"x"</b>`
	texts := svgTexts(t, SVG(append(story(), Span{Name: name, Start: at(1), End: at(2)})))
	for _, want := range []string{name, "pods ×27", "blocked by the budget shop/db, then deleted", "10s"} {
		if !slices.Contains(texts, want) {
			t.Errorf("no %q among %q", want, texts)
		}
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
		svgTexts(t, SVG(spans))
	})
}

func TestFromOTelKnowsPods(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")
	ctx, drain := tracer.Start(t.Context(), "drain")
	ctx, pod := tracer.Start(ctx, "pod shop/db-0", trace.WithAttributes(attribute.String("lastcall.pod.wave", "workloads"),
		attribute.String("lastcall.pod.fate", "deleted"), attribute.String("lastcall.pod.blocked_by", "budget shop/db")))
	_, call := tracer.Start(ctx, "k8s evict pods")
	call.End()
	pod.End()
	drain.End()
	spans := FromOTel(recorder.Ended())
	if len(spans) != 2 || spans[0].Parent != spans[1].ID || spans[0].Status != Blocked || spans[0].Group != "pods (workloads)" || spans[0].Note != "blocked by budget shop/db, then deleted" {
		t.Errorf("%+v", spans)
	}
}
