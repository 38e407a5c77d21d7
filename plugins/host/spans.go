package host

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lastcall-dev/lastcall/internal/tracing"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// spans holds a call's spans until it ends, since children arrive before their parents.
type spans struct {
	all  []*pb.Span
	size int
	// hide takes the step's secrets out of a text.
	hide func(string) string
}

func (s *spans) text(text string) string { return wire.Line(s.hide(text)) }

func (s *spans) add(span *pb.Span) {
	const most = 500
	if s.size += proto.Size(span); len(s.all) < most && s.size <= wire.MaxMessage {
		s.all = append(s.all, span)
	}
}

// replay records the spans under the step's. One whose parent never came belongs to the step.
func (s *spans) replay(step context.Context) {
	if len(s.all) == 0 {
		return
	}
	tracer := trace.SpanFromContext(step).TracerProvider().Tracer("lastcall")
	byID := map[string]*pb.Span{}
	for _, span := range s.all {
		if len(span.GetId()) > 0 {
			byID[string(span.GetId())] = span
		}
	}
	recorded := map[*pb.Span]context.Context{nil: step}
	var record func(*pb.Span) context.Context
	record = func(span *pb.Span) context.Context {
		if recorded[span] == nil {
			recorded[span] = step // ends a cycle of parents
			recorded[span] = s.record(record(byID[string(span.GetParentId())]), tracer, span)
		}
		return recorded[span]
	}
	for _, span := range s.all {
		record(span)
	}
}

func (s *spans) record(parent context.Context, tracer trace.Tracer, from *pb.Span) context.Context {
	kind := trace.SpanKindInternal
	if from.GetClient() {
		kind = trace.SpanKindClient
	}
	// The plugin may have sent the span's id on to another service, as a parent.
	if id := from.GetId(); len(id) == len(trace.SpanID{}) {
		parent = tracing.WithSpanID(parent, trace.SpanID(id))
	}
	ctx, span := tracer.Start(parent, s.text(from.GetName()), trace.WithSpanKind(kind), at(from.GetStart()), s.attributes(from.GetAttributes()))
	for _, event := range from.GetEvents() {
		span.AddEvent(s.text(event.GetName()), at(event.GetTime()), s.attributes(event.GetAttributes()))
	}
	if from.GetError() != "" {
		span.SetStatus(codes.Error, s.text(from.GetError()))
	}
	span.End(at(from.GetEnd()))
	return ctx
}

func at(t *timestamppb.Timestamp) trace.SpanEventOption {
	if t == nil {
		return trace.WithTimestamp(time.Now())
	}
	return trace.WithTimestamp(t.AsTime())
}

func (s *spans) attributes(values map[string]*pb.Value) trace.SpanStartEventOption {
	var out []attribute.KeyValue
	for _, attr := range attrs(values) {
		switch key, v := attribute.Key(attr.Key), attr.Value; v.Kind() {
		case slog.KindInt64:
			out = append(out, key.Int64(v.Int64()))
		case slog.KindFloat64:
			out = append(out, key.Float64(v.Float64()))
		case slog.KindBool:
			out = append(out, key.Bool(v.Bool()))
		default:
			out = append(out, key.String(s.hide(v.String())))
		}
	}
	return trace.WithAttributes(out...)
}
