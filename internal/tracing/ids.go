package tracing

import (
	"context"
	"crypto/rand"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"
)

type (
	reuseKey  struct{}
	spanIDKey struct{}
)

// Reuse makes the next span that is started with the returned context a root
// with exactly the given ids. That is how a run's root span, which a crash
// lost, is made again above the children that were already exported.
func Reuse(ctx context.Context, span trace.SpanContext) context.Context {
	if !span.IsValid() {
		return ctx
	}
	once := new(atomic.Pointer[trace.SpanContext])
	once.Store(&span)
	return context.WithValue(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), reuseKey{}, once)
}

// WithSpanID gives the next span that is started with the returned context this
// id, under its usual parent. It is for recording a span that a plugin made.
func WithSpanID(ctx context.Context, id trace.SpanID) context.Context {
	if !id.IsValid() {
		return ctx
	}
	once := new(atomic.Pointer[trace.SpanID])
	once.Store(&id)
	return context.WithValue(ctx, spanIDKey{}, once)
}

// IDs are random, but for those of [Reuse] and [WithSpanID].
type IDs struct{}

func (g IDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	if once, ok := ctx.Value(reuseKey{}).(*atomic.Pointer[trace.SpanContext]); ok {
		if span := once.Swap(nil); span != nil {
			return span.TraceID(), span.SpanID()
		}
	}
	var id trace.TraceID
	for !id.IsValid() {
		rand.Read(id[:])
	}
	return id, g.NewSpanID(ctx, id)
}

func (IDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	if once, ok := ctx.Value(spanIDKey{}).(*atomic.Pointer[trace.SpanID]); ok {
		if id := once.Swap(nil); id != nil {
			return *id
		}
	}
	var id trace.SpanID
	for !id.IsValid() {
		rand.Read(id[:])
	}
	return id
}
