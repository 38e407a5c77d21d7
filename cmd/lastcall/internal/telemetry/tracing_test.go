package telemetry_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/telemetry"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/tracing"
)

// collector takes OTLP on loopback. It answers once a test has read from exports.
type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	url     string
	exports chan export
	dialled atomic.Bool
}

type export struct {
	*collectorpb.ExportTraceServiceRequest
	apiKey string
}

func newCollector(t *testing.T, protocol string) *collector {
	c := &collector{exports: make(chan export)}
	server := httptest.NewUnstartedServer(c)
	c.url = "http://" + server.Listener.Addr().String()
	if protocol == "grpc" {
		rpc := grpc.NewServer()
		collectorpb.RegisterTraceServiceServer(rpc, c)
		go func() { _ = rpc.Serve(server.Listener) }()
		t.Cleanup(rpc.Stop)
		return c
	}
	server.Config.ConnState = func(net.Conn, http.ConnState) { c.dialled.Store(true) }
	server.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
	server.Start()
	t.Cleanup(server.Close)
	return c
}

func (c *collector) take(ctx context.Context, e export) {
	select {
	case c.exports <- e:
	case <-ctx.Done():
	}
}

func (c *collector) Export(ctx context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.take(ctx, export{request, strings.Join(metadata.ValueFromIncomingContext(ctx, "api-key"), "")})
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := &collectorpb.ExportTraceServiceRequest{}
	if body, err := io.ReadAll(r.Body); err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.take(r.Context(), export{request, r.Header.Get("Api-Key")})
}

func (c *collector) next(t *testing.T) export {
	t.Helper()
	select {
	case e := <-c.exports:
		return e
	case <-time.After(time.Minute):
		t.Fatal("no spans arrived")
		return export{}
	}
}

func TestSpansAreExportedWhenAStepEnds(t *testing.T) {
	for _, test := range []struct {
		protocol string
		bare     bool
	}{{"", false}, {"http/protobuf", false}, {"grpc", false}, {"grpc", true}} {
		t.Run(test.protocol, func(t *testing.T) {
			c := newCollector(t, test.protocol)
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.url)
			if test.bare {
				t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", strings.TrimPrefix(c.url, "http://"))
				t.Setenv("OTEL_EXPORTER_OTLP_INSECURE", "true")
			}
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", test.protocol)
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=abc")
			t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=prod")
			t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000") // so that only a flush can send
			tel, _ := start(t, telemetry.Options{PodName: "lastcall-0"})
			ctx, span := tel.TracerProvider().Tracer("test").Start(t.Context(), "cordon")
			span.End()
			tel.Observe(ctx, engine.Report{Kind: engine.StepFinished})

			got := c.next(t)
			described := map[string]string{}
			for _, a := range got.ResourceSpans[0].Resource.Attributes {
				described[a.Key] = a.Value.GetStringValue()
			}
			if got.apiKey != "abc" || got.ResourceSpans[0].ScopeSpans[0].Spans[0].Name != "cordon" ||
				described["service.name"] != "lastcall" || described["k8s.cluster.name"] != "prod" || described["k8s.pod.name"] != "lastcall-0" {
				t.Errorf("header %q with %v", got.apiKey, got.ExportTraceServiceRequest)
			}
		})
	}
}

func TestStormLosesNoSpanWhileTheCollectorStalls(t *testing.T) {
	c := newCollector(t, "")
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.url)
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
	tel, _ := start(t, telemetry.Options{Role: engine.Controller})
	const nodes, spansEach = 100, 30*3 + 20
	for range nodes {
		for range spansEach {
			_, span := tel.TracerProvider().Tracer("test").Start(t.Context(), "pod")
			span.End()
		}
		tel.Flush()
	}
	for got := 0; got < nodes*spansEach; {
		got += len(c.next(t).ResourceSpans[0].ScopeSpans[0].Spans)
	}
}

func TestShutdownGivesUpOnADeadCollector(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", newCollector(t, "").url)
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
	t.Setenv("OTEL_BSP_EXPORT_TIMEOUT", "3600000")
	tel, _ := start(t, telemetry.Options{})
	_, span := tel.TracerProvider().Tracer("test").Start(t.Context(), "run")
	span.End()
	tel.Flush()
	done := make(chan struct{})
	go func() { tel.Shutdown(t.Context()); close(done) }()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatal("shutdown waits for the collector")
	}
}

func TestWithoutExportRunsStillHaveTraceIDs(t *testing.T) {
	for _, test := range []struct{ variable, value, logged string }{
		{"OTEL_EXPORTER_OTLP_ENDPOINT", "", ""},
		{"OTEL_SDK_DISABLED", "true", ""},
		{"OTEL_TRACES_EXPORTER", "none", ""},
		{"OTEL_TRACES_SAMPLER", "always_off", ""},
		{"OTEL_TRACES_EXPORTER", "zipkin", "must be otlp or none"},
		{"OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "must be grpc or http/protobuf"},
		{"OTEL_EXPORTER_OTLP_ENDPOINT", "http://", "must be a URL"},
	} {
		t.Run(test.variable+"="+test.value, func(t *testing.T) {
			c := newCollector(t, "")
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.url)
			t.Setenv(test.variable, test.value)
			tel, log := start(t, telemetry.Options{})
			_, span := tel.TracerProvider().Tracer("test").Start(t.Context(), "run")
			if !span.SpanContext().IsValid() || span.IsRecording() {
				t.Fatalf("valid = %t, recording = %t", span.SpanContext().IsValid(), span.IsRecording())
			}
			span.End()
			tel.Shutdown(t.Context())
			if c.dialled.Load() || !strings.Contains(log.String(), test.logged) {
				t.Errorf("dialled = %t; log:\n%s", c.dialled.Load(), log)
			}
		})
	}
}

func TestReuseGivesOneSpanTheOldIDs(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	tel, _ := start(t, telemetry.Options{Processors: []sdktrace.SpanProcessor{recorder}})
	tracer := tel.TracerProvider().Tracer("test")
	_, lost := tracer.Start(t.Context(), "before the crash")
	unrelated, _ := tracer.Start(t.Context(), "unrelated")

	reusing := tracing.Reuse(unrelated, lost.SpanContext())
	ctx, root := tracer.Start(reusing, "run")
	_, child := tracer.Start(ctx, "step")
	_, second := tracer.Start(reusing, "another run")
	root.End()
	if got := recorder.Ended()[0]; !got.SpanContext().Equal(lost.SpanContext()) || got.Parent().IsValid() {
		t.Errorf("the root is %v under %v, want %v", got.SpanContext(), got.Parent(), lost.SpanContext())
	}
	if c := child.SpanContext(); c.TraceID() != lost.SpanContext().TraceID() || c.SpanID() == lost.SpanContext().SpanID() {
		t.Errorf("the child is %v", c)
	}
	if second.SpanContext().TraceID() == lost.SpanContext().TraceID() {
		t.Error("the ids were used twice")
	}
}

func TestWithSpanIDNamesOneChild(t *testing.T) {
	tel, _ := start(t, telemetry.Options{})
	tracer, id := tel.TracerProvider().Tracer("test"), trace.SpanID{7}
	ctx, step := tracer.Start(t.Context(), "step")
	ctx, named := tracer.Start(tracing.WithSpanID(ctx, id), "from a plugin")
	_, child := tracer.Start(ctx, "child")
	if got := named.SpanContext(); got.SpanID() != id || got.TraceID() != step.SpanContext().TraceID() || child.SpanContext().SpanID() == id {
		t.Errorf("the span is %v, and its child %v", got, child.SpanContext())
	}
}
