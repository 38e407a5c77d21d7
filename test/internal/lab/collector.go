package lab

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Collector receives traces over OTLP, by HTTP and by gRPC, and keeps their spans.
type Collector struct {
	HTTPURL, GRPCURL string

	http  *http.Server
	grpc  *grpc.Server
	spans journal[Span]
}

// Span is a received span. Ids are hexadecimal, and attribute values are rendered as text.
type Span struct {
	TraceID, SpanID, ParentID string
	Name                      string
	Start, End                time.Time
	Attributes, Resource      map[string]string
	Failed                    bool
	// Raw has the rest: events, links and the status message.
	Raw *tracepb.Span
}

// StartCollector starts a collector.
func StartCollector() (*Collector, error) {
	l, err := listen()
	if err != nil {
		return nil, fmt.Errorf("starting the collector: %w", err)
	}
	c := &Collector{GRPCURL: "http://" + l.Addr().String(), grpc: grpc.NewServer()}
	collectorpb.RegisterTraceServiceServer(c.grpc, traceService{collector: c})
	go func() { _ = c.grpc.Serve(l) }()

	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", c.receive)
	c.http = newServer(mux)
	if c.HTTPURL, err = serve(c.http); err != nil {
		c.grpc.Stop()
		return nil, fmt.Errorf("starting the collector: %w", err)
	}
	return c, nil
}

// Close stops the collector.
func (c *Collector) Close() {
	c.grpc.Stop()
	_ = c.http.Close()
}

// Env makes an OpenTelemetry SDK export here over HTTP.
func (c *Collector) Env() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.HTTPURL, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"}
}

// GRPCEnv makes an OpenTelemetry SDK export here over gRPC.
func (c *Collector) GRPCEnv() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.GRPCURL, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"}
}

// Spans returns the spans so far, in order of arrival.
func (c *Collector) Spans() []Span { return c.spans.all() }

// Named returns the spans so far that have this name.
func (c *Collector) Named(name string) []Span {
	return slices.DeleteFunc(c.Spans(), func(s Span) bool { return s.Name != name })
}

// Traces returns the spans so far by trace id.
func (c *Collector) Traces() map[string][]Span {
	traces := map[string][]Span{}
	for _, span := range c.Spans() {
		traces[span.TraceID] = append(traces[span.TraceID], span)
	}
	return traces
}

type traceService struct {
	collectorpb.UnimplementedTraceServiceServer
	collector *Collector
}

func (s traceService) Export(_ context.Context, req *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	s.collector.keep(req)
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *Collector) receive(w http.ResponseWriter, r *http.Request) {
	req, err := decodeExport(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c.keep(req)
	w.Header().Set("Content-Type", "application/x-protobuf")
}

func decodeExport(r *http.Request) (*collectorpb.ExportTraceServiceRequest, error) {
	var body io.Reader = r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	req := &collectorpb.ExportTraceServiceRequest{}
	return req, proto.Unmarshal(data, req)
}

func (c *Collector) keep(req *collectorpb.ExportTraceServiceRequest) {
	var spans []Span
	for _, resource := range req.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				spans = append(spans, Span{
					TraceID:    hex.EncodeToString(s.GetTraceId()),
					SpanID:     hex.EncodeToString(s.GetSpanId()),
					ParentID:   hex.EncodeToString(s.GetParentSpanId()),
					Name:       s.GetName(),
					Start:      time.Unix(0, int64(s.GetStartTimeUnixNano())),
					End:        time.Unix(0, int64(s.GetEndTimeUnixNano())),
					Attributes: attributeTexts(s.GetAttributes()),
					Resource:   attributeTexts(resource.GetResource().GetAttributes()),
					Failed:     s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR,
					Raw:        s,
				})
			}
		}
	}
	c.spans.add(spans...)
}

func attributeTexts(attributes []*commonpb.KeyValue) map[string]string {
	texts := make(map[string]string, len(attributes))
	for _, kv := range attributes {
		texts[kv.GetKey()] = valueText(kv.GetValue())
	}
	return texts
}

func valueText(value *commonpb.AnyValue) string {
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_StringValue:
		return v.StringValue
	case *commonpb.AnyValue_BoolValue:
		return strconv.FormatBool(v.BoolValue)
	case *commonpb.AnyValue_IntValue:
		return strconv.FormatInt(v.IntValue, 10)
	case *commonpb.AnyValue_DoubleValue:
		return strconv.FormatFloat(v.DoubleValue, 'f', -1, 64)
	case *commonpb.AnyValue_ArrayValue:
		var items []string
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, valueText(item))
		}
		return strings.Join(items, ",")
	default:
		return value.String()
	}
}
