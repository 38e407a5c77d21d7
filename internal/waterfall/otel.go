package waterfall

import (
	"cmp"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// FromOTel reads the spans of a run, as the runner and the drain describe them.
// It leaves out calls to the Kubernetes API, which say nothing that their parents do not.
func FromOTel(recorded []sdktrace.ReadOnlySpan) (spans []Span) {
	for _, r := range recorded {
		if strings.HasPrefix(r.Name(), "k8s ") {
			continue
		}
		text := func(key attribute.Key) string {
			if i := slices.IndexFunc(r.Attributes(), func(a attribute.KeyValue) bool { return a.Key == key }); i >= 0 {
				return r.Attributes()[i].Value.AsString()
			}
			return ""
		}
		s := Span{
			ID: r.SpanContext().SpanID().String(), Parent: r.Parent().SpanID().String(), Name: r.Name(), Start: r.StartTime(), End: r.EndTime(),
			Note: cmp.Or(text("lastcall.reason"), text("lastcall.pod.fate")),
		}
		if wave := text("lastcall.pod.wave"); wave != "" {
			s.Group = "pods (" + wave + ")"
		}
		switch blocker := text("lastcall.pod.blocked_by"); {
		case r.Status().Code == codes.Error:
			s.Status, s.Note = Failed, r.Status().Description
		case blocker != "":
			s.Status, s.Note = Blocked, "blocked by "+blocker+", then "+s.Note
		case text("lastcall.outcome") == "skipped":
			s.Status = Skipped
		}
		spans = append(spans, s)
	}
	return spans
}
