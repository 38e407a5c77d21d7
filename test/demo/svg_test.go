package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/internal/waterfall"
)

func TestSVGKeepsTextAsText(t *testing.T) {
	const name = `<b>&"x"</b>`
	start := time.Now()
	spans := slices.Repeat([]waterfall.Span{{Name: "pod", Group: "pods", Start: start, End: start.Add(10 * time.Second)}}, 27)
	svg := drawSVG(append(spans, waterfall.Span{Name: name, Start: start, Status: waterfall.Blocked, Note: "blocked by a budget"}))
	var picture struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(svg), &picture); err != nil || strings.Contains(svg, `"NaN`) {
		t.Fatalf("%v in\n%s", err, svg)
	}
	for _, want := range []string{name, "pods ×27", "blocked by a budget", "10s"} {
		if !slices.Contains(picture.Texts, want) {
			t.Errorf("no %q among %q", want, picture.Texts)
		}
	}
}

func TestFromOTelKnowsPods(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")
	ctx, drain := tracer.Start(t.Context(), "drain")
	ctx, pod := tracer.Start(ctx, "pod shop/db-0", trace.WithAttributes(attribute.String("lastcall.pod.wave", "workloads"),
		attribute.String("lastcall.pod.fate", "deleted"), attribute.String("lastcall.pod.blocked_by", "budget shop/db")))
	_, call := tracer.Start(ctx, "k8s evict pods")
	call.End()
	pod.End()
	drain.End()
	spans := fromOTel(recorder.Ended())
	if len(spans) != 2 || spans[0].Parent != spans[1].ID || spans[0].Status != waterfall.Blocked || spans[0].Group != "pods (workloads)" || spans[0].Note != "blocked by budget shop/db, then deleted" {
		t.Errorf("%+v", spans)
	}
}
