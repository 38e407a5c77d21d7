package telemetry_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"k8s.io/klog/v2"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/telemetry"
)

func TestRecordCarriesItsTraceIDOnce(t *testing.T) {
	tel, _ := start(t, telemetry.Options{})
	ctx, span := tel.TracerProvider().Tracer("test").Start(t.Context(), "run")
	id := span.SpanContext().TraceID().String()
	for _, format := range []string{"text", "json"} {
		out := &logs{}
		log, err := telemetry.NewLogger(out, format, "INFO")
		if err != nil {
			t.Fatal(err)
		}
		log.InfoContext(ctx, "from the context", "took", 1500*time.Millisecond)
		log.With("trace_id", id).With("step", "drain").InfoContext(ctx, "from the logger")
		log.InfoContext(ctx, "from the record", "trace_id", id)
		log.DebugContext(ctx, "below the level")
		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		if len(lines) != 3 || !strings.Contains(lines[0], "1.5s") || strings.HasPrefix(lines[0], "{") != (format == "json") {
			t.Errorf("%s log:\n%s", format, out)
		}
		for _, line := range lines {
			if strings.Count(line, id) != 1 {
				t.Errorf("want the trace id once in %s", line)
			}
		}
	}
}

func TestUnknownLogSettingsAreNamed(t *testing.T) {
	for want, settings := range map[string][2]string{`"yaml"`: {"yaml", ""}, `"loud"`: {"", "loud"}} {
		if _, err := telemetry.NewLogger(&logs{}, settings[0], settings[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want it to name %s", err, want)
		}
	}
}

func TestLibrariesLogThroughUsSparinglyAndWithoutHeaders(t *testing.T) {
	out := &logs{}
	telemetry.RouteLibraries(slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.Level(-20)})))
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", newCollector(t, "http/protobuf").url)
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hunter2")
	start(t, telemetry.Options{})
	klog.Background().V(8).Info("request body hunter2")
	for range 1000 {
		klog.Warning("watch ended")
		otel.Handle(errors.New("collector down"))
	}
	text := out.String()
	for _, want := range []string{"watch ended", "collector down", "OTEL_* variable is ignored"} {
		if n := strings.Count(text, want); n == 0 || n > 10 {
			t.Errorf("%q is logged %d times", want, n)
		}
	}
	if strings.Contains(text, "hunter2") {
		t.Errorf("a secret is logged:\n%s", text)
	}
}
