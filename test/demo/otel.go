package main

import (
	"cmp"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/lastcall-dev/lastcall/internal/waterfall"
)

// fromOTel reads the spans of a run, as the runner and the drain describe them.
// It leaves out calls to the Kubernetes API, which say nothing that their parents do not.
func fromOTel(recorded []sdktrace.ReadOnlySpan) (spans []waterfall.Span) {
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
		s := waterfall.Span{
			ID: r.SpanContext().SpanID().String(), Parent: r.Parent().SpanID().String(), Name: r.Name(), Start: r.StartTime(), End: r.EndTime(),
			Note: cmp.Or(text("lastcall.reason"), text("lastcall.pod.fate")),
		}
		if wave := text("lastcall.pod.wave"); wave != "" {
			s.Group = "pods (" + wave + ")"
		}
		switch blocker := text("lastcall.pod.blocked_by"); {
		case r.Status().Code == codes.Error:
			s.Status, s.Note = waterfall.Failed, r.Status().Description
		case blocker != "":
			s.Status, s.Note = waterfall.Blocked, "blocked by "+blocker+", then "+s.Note
		case text("lastcall.outcome") == "skipped":
			s.Status = waterfall.Skipped
		}
		spans = append(spans, s)
	}
	return spans
}
