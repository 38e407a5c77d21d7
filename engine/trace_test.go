package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
)

// tree draws the exported spans as "parent(child child)", in the order of their
// export. A span whose parent is missing is not drawn; a failed one has a "!".
func (w *world) tree() string {
	w.mu.Lock()
	spans := slices.Clone(w.spans)
	w.mu.Unlock()
	spans = slices.DeleteFunc(spans, func(span sdktrace.ReadOnlySpan) bool { return strings.HasPrefix(span.Name(), "k8s ") })
	var under func(trace.SpanContext) string
	under = func(parent trace.SpanContext) string {
		var children []string
		for _, span := range spans {
			if span.Parent().SpanID() != parent.SpanID() || span.Parent().TraceID() != parent.TraceID() {
				continue
			}
			text := span.Name()
			if span.Status().Code == codes.Error {
				text += "!"
			}
			if inner := under(span.SpanContext()); inner != "" {
				text += "(" + inner + ")"
			}
			children = append(children, text)
		}
		return strings.Join(children, " ")
	}
	return under(trace.SpanContext{})
}

func TestTraceStartsAtTheNoticeAndEndsWithTheUndo(t *testing.T) {
	simulate(t, func(w *world) {
		event := spot()
		w.pass(3 * second)
		w.agent(pipeline(engine.SpotInterruption, cordon(), step("x", succeed, undo(succeed)))).Notify(event)
		w.pass(second)
		root := w.spans[len(w.spans)-1]
		w.equal("the root's start", w.since(root.StartTime()), time.Duration(0))
		id := root.SpanContext().TraceID().String()
		w.equal("the id that steps see", w.last("x").Run.TraceID, id)
		w.contains("the log", w.logged(), "trace_id="+id)
		w.RebootNode("a")
		w.pass(second)
		w.equal("the trace", w.tree(), "spot-interruption(cordon x notify undo x restored)")
	})
}

func TestTraceContinuesAcrossAResume(t *testing.T) {
	for name, want := range map[string]string{
		"crash":    "spot-interruption(cordon drain notify)",
		"shutdown": "spot-interruption(cordon drain resume(drain notify))",
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := pipeline(engine.SpotInterruption, cordon(), drain(takes(20*second)))
				first := w.agent(p)
				first.Notify(spot())
				w.pass(5 * second)
				endings[name](first)
				w.agent(p)
				w.pass(minute)
				w.equal("the trace", w.tree(), want)
			})
		})
	}
}

func TestTraceContinuesAcrossARetry(t *testing.T) {
	simulate(t, func(w *world) {
		p := pipeline(engine.SpotInterruption, drain(until(w.at(second), fail)))
		first := w.agent(p)
		first.Notify(spot())
		w.pass(5 * second)
		first.crash()
		w.agent(p)
		w.amend("a", func(r *engine.Record) { r.Runs[0].RetriesAsked++ })
		w.pass(second)
		w.equal("the trace", w.tree(), "spot-interruption!(drain! notify retry(drain notify))")
	})
}
