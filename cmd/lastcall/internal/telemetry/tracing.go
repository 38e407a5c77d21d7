package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/internal/tracing"
)

// How many spans may wait for the collector. A pod makes about three, and a
// controller may have 100 nodes of 30 pods leave at once.
const (
	agentQueue      = 4096
	controllerQueue = 32768
)

// flushPause lets the flushes of a storm share their requests.
const flushPause = 50 * time.Millisecond

type traces struct {
	provider    *sdktrace.TracerProvider
	flushWanted chan struct{}
	stopFlushes context.CancelFunc
	flushesDone chan struct{}
}

func newTracing(ctx context.Context, o Options) *traces {
	options := []sdktrace.TracerProviderOption{sdktrace.WithIDGenerator(tracing.IDs{}), sdktrace.WithResource(describe(ctx, o))}
	// Ahead of the exporter, so that a dead collector does not delay their flush.
	for _, processor := range o.Processors {
		options = append(options, sdktrace.WithSpanProcessor(processor))
	}
	switch exporter, err := newExporter(ctx, o.Log); {
	case err == nil && exporter != nil:
		options = append(options, sdktrace.WithBatcher(exporter, queueSize(o.Role)...))
	case err != nil:
		o.Log.Error("traces are not exported", "error", err)
		fallthrough
	default:
		if len(o.Processors) == 0 {
			// Spans that nobody reads are not kept, but still have ids for logs and webhooks.
			options = append(options, sdktrace.WithSampler(sdktrace.NeverSample()))
		}
	}
	t := &traces{provider: sdktrace.NewTracerProvider(options...), flushWanted: make(chan struct{}, 1), flushesDone: make(chan struct{})}
	flushes, stop := context.WithCancel(ctx)
	t.stopFlushes = stop
	go t.flushOnDemand(ctx, flushes.Done())
	return t
}

func queueSize(role engine.Role) []sdktrace.BatchSpanProcessorOption {
	size := controllerQueue
	switch {
	case env("OTEL_BSP_MAX_QUEUE_SIZE") != "":
		return nil
	case role == engine.Agent:
		size = agentQueue
	}
	return []sdktrace.BatchSpanProcessorOption{sdktrace.WithMaxQueueSize(size)}
}

// describe names the process. The OTEL_* variables have the last word.
func describe(ctx context.Context, o Options) *resource.Resource {
	var attributes []attribute.KeyValue
	for key, value := range map[string]string{
		"service.name": "lastcall", "service.version": o.Version, "service.instance.id": o.PodName, "lastcall.role": string(o.Role),
		"k8s.pod.name": o.PodName, "k8s.namespace.name": o.PodNamespace, "k8s.node.name": o.NodeName,
	} {
		if value != "" {
			attributes = append(attributes, attribute.String(key, value))
		}
	}
	described, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithAttributes(attributes...), resource.WithFromEnv())
	if err != nil {
		o.Log.Warn("part of OTEL_RESOURCE_ATTRIBUTES is ignored", "error", err)
	}
	return described
}

// TracerProvider makes the spans of runs. Their ids are real even if nothing is exported.
func (t *traces) TracerProvider() trace.TracerProvider { return t.provider }

// Flush has the spans that have ended sent soon. It does not wait, and calls
// that come during a flush share the next one.
func (t *traces) Flush() { timeutil.Wake(t.flushWanted) }

// flushOnDemand finishes a flush that is under way when it is stopped, since
// cancelling that would drop its spans.
func (t *traces) flushOnDemand(ctx context.Context, stop <-chan struct{}) {
	defer close(t.flushesDone)
	for {
		select {
		case <-stop:
			return
		case <-t.flushWanted:
		}
		if err := t.provider.ForceFlush(ctx); err != nil {
			otel.Handle(err)
		}
		select {
		case <-stop:
			return
		case <-time.After(flushPause):
		}
	}
}

func (t *traces) stopTracing(ctx context.Context) {
	t.stopFlushes()
	select {
	case <-t.flushesDone:
	case <-ctx.Done():
	}
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}
