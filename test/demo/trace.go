package main

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/waterfall"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// finishedTrace waits for the run's root span, which is the last to be exported, and returns its trace.
func finishedTrace(ctx context.Context, collector *lab.Collector) ([]waterfall.Span, error) {
	var roots []lab.Span
	err := lab.Poll(ctx, func() error {
		if roots = collector.Named(string(engine.SpotInterruption)); len(roots) == 0 {
			return errors.New("waiting for the run's trace")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var received tracetest.SpanStubs
	for _, span := range collector.Traces()[roots[0].TraceID] {
		received = append(received, stub(span))
	}
	spans := fromOTel(received.Snapshots())
	for i, span := range spans {
		// The picture is about waves, so each pod says which was its own.
		j := slices.IndexFunc(received, func(s tracetest.SpanStub) bool { return s.SpanContext.SpanID().String() == span.ID })
		attributes := attribute.NewSet(received[j].Attributes...)
		if wave, ok := attributes.Value("lastcall.pod.wave"); ok && span.Status == waterfall.OK {
			spans[i].Note, spans[i].Group = "wave "+wave.AsString(), span.Name
		}
	}
	return spans, nil
}

func stub(span lab.Span) tracetest.SpanStub {
	s := tracetest.SpanStub{
		Name: span.Name, StartTime: span.Start, EndTime: span.End,
		SpanContext: spanContext(span.SpanID), Parent: spanContext(span.ParentID),
	}
	for key, value := range span.Attributes {
		s.Attributes = append(s.Attributes, attribute.String(key, value))
	}
	if span.Failed {
		s.Status = sdktrace.Status{Code: codes.Error, Description: span.Raw.GetStatus().GetMessage()}
	}
	return s
}

func spanContext(id string) trace.SpanContext {
	spanID, _ := trace.SpanIDFromHex(id) // The root's parent has none.
	return trace.SpanContext{}.WithSpanID(spanID)
}
