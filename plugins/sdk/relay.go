package sdk

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// logRelay sends a call's log to the host, which filters it by level and hides secrets.
type logRelay struct {
	to         *conversation
	prefix     string
	attributes map[string]*pb.Value
}

func (*logRelay) Enabled(context.Context, slog.Level) bool { return true }

func (r *logRelay) Handle(_ context.Context, record slog.Record) error {
	line := r.clone()
	for attr := range record.Attrs {
		line.add(r.prefix, attr)
	}
	r.to.send(&pb.PluginMessage{Kind: &pb.PluginMessage_Log{Log: &pb.Log{
		Level: wire.EncodeLevel(record.Level), Message: wire.Line(record.Message), Attributes: line.attributes,
	}}})
	return nil
}

func (r *logRelay) WithAttrs(attrs []slog.Attr) slog.Handler {
	next := r.clone()
	for _, attr := range attrs {
		next.add(r.prefix, attr)
	}
	return next
}

func (r *logRelay) WithGroup(name string) slog.Handler {
	return &logRelay{r.to, r.prefix + name + ".", r.attributes}
}

func (r *logRelay) clone() *logRelay {
	next := &logRelay{r.to, r.prefix, map[string]*pb.Value{}}
	maps.Copy(next.attributes, r.attributes)
	return next
}

func (r *logRelay) add(prefix string, attr slog.Attr) {
	value := attr.Value.Resolve()
	if value.Kind() != slog.KindGroup {
		if attr.Key != "" {
			r.attributes[wire.Line(prefix+attr.Key)] = wire.EncodeValue(value.Any())
		}
		return
	}
	if attr.Key != "" {
		prefix += attr.Key + "."
	}
	for _, member := range value.Group() {
		r.add(prefix, member)
	}
}

// stepSpan stands for the host's span of the step, and leads to this process's tracers.
type stepSpan struct {
	trace.Span
	provider trace.TracerProvider
}

func (s stepSpan) TracerProvider() trace.TracerProvider { return s.provider }

// spanRelay sends each span to the host over the call in which it began, so a plugin needs no exporter.
type spanRelay struct {
	open sync.Map // from trace.SpanID to *conversation
}

func (r *spanRelay) OnStart(ctx context.Context, span sdktrace.ReadWriteSpan) {
	if c := ctx.Value(conversationKey{}); c != nil {
		r.open.Store(span.SpanContext().SpanID(), c)
	}
}

func (r *spanRelay) OnEnd(span sdktrace.ReadOnlySpan) {
	id, parent := span.SpanContext().SpanID(), span.Parent().SpanID()
	c, ok := r.open.LoadAndDelete(id)
	if !ok {
		return
	}
	out := &pb.Span{
		Name: wire.Line(span.Name()), Id: id[:], ParentId: parent[:], Client: span.SpanKind() == trace.SpanKindClient,
		Start: timestamppb.New(span.StartTime()), End: timestamppb.New(span.EndTime()), Attributes: values(span.Attributes()),
	}
	if span.Status().Code == codes.Error {
		out.Error = wire.Line(cmp.Or(span.Status().Description, "failed"))
	}
	for _, event := range span.Events() {
		out.Events = append(out.Events, &pb.SpanEvent{Name: wire.Line(event.Name), Time: timestamppb.New(event.Time), Attributes: values(event.Attributes)})
	}
	c.(*conversation).send(&pb.PluginMessage{Kind: &pb.PluginMessage_Span{Span: out}})
}

func (*spanRelay) Shutdown(context.Context) error   { return nil }
func (*spanRelay) ForceFlush(context.Context) error { return nil }

func values(attributes []attribute.KeyValue) map[string]*pb.Value {
	out := make(map[string]*pb.Value, len(attributes))
	for _, each := range attributes {
		out[wire.Line(string(each.Key))] = wire.EncodeValue(each.Value.AsInterface())
	}
	return out
}
