package telemetry

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

const traceIDKey = "trace_id"

// NewLogger makes a logger whose records carry the trace id of their context.
// The format is text or json, and the level debug, info, warn or error; empty
// ones mean text and info.
func NewLogger(w io.Writer, format, level string) (*slog.Logger, error) {
	least, known := map[string]slog.Level{
		"debug": slog.LevelDebug, "": slog.LevelInfo, "info": slog.LevelInfo,
		"warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
	}[strings.ToLower(level)]
	if !known {
		return nil, fmt.Errorf("the log level %q is not one of debug, info, warn, error", level)
	}
	options := &slog.HandlerOptions{Level: least, ReplaceAttr: readableDuration}
	switch strings.ToLower(format) {
	case "", "text":
		return slog.New(traced{Handler: slog.NewTextHandler(w, options)}), nil
	case "json":
		return slog.New(traced{Handler: slog.NewJSONHandler(w, options)}), nil
	}
	return nil, fmt.Errorf("the log format %q is neither text nor json", format)
}

// readableDuration keeps JSON logs from giving durations in nanoseconds.
func readableDuration(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		a.Value = slog.StringValue(a.Value.Duration().String())
	}
	return a
}

// traced adds the context's trace id to records that have none.
type traced struct {
	slog.Handler
	hasID bool
}

func isTraceID(a slog.Attr) bool { return a.Key == traceIDKey }

func (h traced) Handle(ctx context.Context, record slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() && !h.hasID && !slices.ContainsFunc(slices.Collect(record.Attrs), isTraceID) {
		record = record.Clone()
		record.AddAttrs(slog.String(traceIDKey, span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h traced) WithAttrs(attrs []slog.Attr) slog.Handler {
	return traced{h.Handler.WithAttrs(attrs), h.hasID || slices.ContainsFunc(attrs, isTraceID)}
}

func (h traced) WithGroup(name string) slog.Handler {
	return traced{h.Handler.WithGroup(name), h.hasID}
}

// RouteLibraries sends what client-go and OpenTelemetry have to say to the
// logger, a few lines a minute at most. It holds for the whole process: call it
// once, before [New] and before any Kubernetes client is used.
func RouteLibraries(log *slog.Logger) {
	klog.SetSlogLogger(throttled(log.With("library", "client-go")))
	tracingLog := throttled(log.With("library", "opentelemetry"))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		tracingLog.Warn("tracing has a fault, which does not affect runs; check the collector and the OTEL_* variables", "error", err)
	}))
	otel.SetLogger(logr.FromSlogHandler(messagesOnly{tracingLog.Handler()}))
}

// messagesOnly passes on errors without their details, in which the
// OpenTelemetry SDK quotes a header that it cannot parse.
type messagesOnly struct{ slog.Handler }

func (messagesOnly) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (h messagesOnly) Handle(ctx context.Context, record slog.Record) error {
	return h.Handler.Handle(ctx, slog.NewRecord(record.Time, slog.LevelWarn, "an OTEL_* variable is ignored: "+record.Message, 0))
}

// throttled lets five records through, then one every 30 s with the number left out.
func throttled(log *slog.Logger) *slog.Logger {
	return slog.New(throttle{log.Handler(), rate.NewLimiter(rate.Every(30*time.Second), 5), new(atomic.Int64)})
}

type throttle struct {
	slog.Handler
	limiter    *rate.Limiter
	suppressed *atomic.Int64
}

// Enabled leaves out klog's verbose levels, at which it dumps requests.
func (h throttle) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && h.Handler.Enabled(ctx, level)
}

func (h throttle) Handle(ctx context.Context, record slog.Record) error {
	if !h.limiter.Allow() {
		h.suppressed.Add(1)
		return nil
	}
	if n := h.suppressed.Swap(0); n > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int64("suppressed", n))
	}
	return h.Handler.Handle(ctx, record)
}

func (h throttle) WithAttrs(attrs []slog.Attr) slog.Handler {
	return throttle{h.Handler.WithAttrs(attrs), h.limiter, h.suppressed}
}

func (h throttle) WithGroup(name string) slog.Handler {
	return throttle{h.Handler.WithGroup(name), h.limiter, h.suppressed}
}
