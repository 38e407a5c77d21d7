package lab_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func status(t *testing.T, method, url, body string) int {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	lab.Check(t, err)
	resp, err := http.DefaultClient.Do(req)
	lab.Check(t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestTheMetadataMockChangesItsNoticesAtOneAddress(t *testing.T) {
	t.Parallel()
	mock := lab.NewEC2Mock(t, "i-0abc")
	if got := status(t, http.MethodGet, mock.URL+"/latest/meta-data/instance-id", ""); got != http.StatusUnauthorized {
		t.Errorf("without a token: got %d, want 401", got)
	}
	identity, err := imds.New(imds.Options{Endpoint: mock.URL, DisableDefaultTimeout: true}).GetInstanceIdentityDocument(t.Context(), nil)
	lab.Check(t, err)
	if identity.InstanceID != "i-0abc" || identity.Region != lab.Region {
		t.Errorf("got the identity %+v", identity.InstanceIdentityDocument)
	}

	const spot, rebalance = "spot/instance-action", "events/recommendations/rebalance"
	const maintenance, lifecycle = "events/maintenance/scheduled", "autoscaling/target-lifecycle-state"
	const absent = "StatusCode: 404"
	when := time.Date(2031, 3, 4, 5, 6, 7, 0, time.UTC)
	for _, tc := range []struct {
		notices lab.EC2Notices
		want    map[string]string
	}{
		{lab.EC2Notices{}, map[string]string{"instance-id": "i-0abc", spot: absent, rebalance: absent, maintenance: absent, lifecycle: "InService"}},
		{lab.EC2Notices{SpotTime: when}, map[string]string{spot: "2031-03-04T05:06:07Z", maintenance: absent}},
		{lab.EC2Notices{SpotTime: when, SpotAction: "stop", RebalanceTime: when}, map[string]string{spot: `"stop"`, rebalance: "2031-03-04T05:06:07Z"}},
		{lab.EC2Notices{MaintenanceTime: when}, map[string]string{spot: absent, maintenance: "4 Mar 2031 05:06:07 GMT"}},
		{lab.EC2Notices{MaintenanceTime: when, MaintenanceState: "canceled", Terminated: true}, map[string]string{maintenance: `"canceled"`, lifecycle: "Terminated"}},
	} {
		lab.Check(t, mock.Set(t.Context(), tc.notices))
		client := imds.New(imds.Options{Endpoint: mock.URL, DisableDefaultTimeout: true})
		for path, want := range tc.want {
			if got := metadata(t, client, path); !strings.Contains(got, want) {
				t.Errorf("with %+v, %s is %q; want %q in it", tc.notices, path, got, want)
			}
		}
	}
}

// metadata returns the value at the path, or the error's text.
func metadata(t *testing.T, client *imds.Client, path string) string {
	t.Helper()
	out, err := client.GetMetadata(t.Context(), &imds.GetMetadataInput{Path: path})
	if err != nil {
		return err.Error()
	}
	defer out.Content.Close()
	body, err := io.ReadAll(out.Content)
	lab.Check(t, err)
	return string(body)
}

func TestMotoHandsOutQueuesOnLoopback(t *testing.T) {
	t.Parallel()
	moto := lab.NewMoto(t)
	client := sqs.New(sqs.Options{BaseEndpoint: &moto.URL, Region: lab.Region, Credentials: credentials.NewStaticCredentialsProvider("lab", "lab", "")})
	queue, err := client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new("events")})
	lab.Check(t, err)
	if !strings.HasPrefix(*queue.QueueUrl, moto.URL) {
		t.Errorf("got %s, want a queue under %s", *queue.QueueUrl, moto.URL)
	}
}

func TestTheCollectorKeepsSpansOfBothProtocols(t *testing.T) {
	t.Parallel()
	collector := lab.NewCollector(t)
	for name, client := range map[string]otlptrace.Client{
		"http": otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(collector.HTTPURL + "/v1/traces")),
		"grpc": otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(collector.GRPCURL)),
	} {
		exporter, err := otlptrace.New(t.Context(), client)
		lab.Check(t, err)
		provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
		_, span := provider.Tracer("test").Start(t.Context(), name)
		span.SetAttributes(attribute.Int("pods", 3))
		span.End()
		lab.Check(t, provider.Shutdown(t.Context()))

		got := collector.Traces()[span.SpanContext().TraceID().String()]
		if len(got) != 1 || got[0].Name != name || got[0].Attributes["pods"] != "3" {
			t.Errorf("over %s: got %+v", name, got)
		}
	}
}

func TestTheWebhookFollowsItsScript(t *testing.T) {
	t.Parallel()
	hook := lab.NewWebhook(t)
	hook.Script(lab.Reply{Status: http.StatusServiceUnavailable})
	got := []int{status(t, http.MethodPost, hook.URL+"/a", "one"), status(t, http.MethodPost, hook.URL+"/b?c", "two")}
	if !slices.Equal(got, []int{503, 200}) {
		t.Errorf("got %v, want 503 and 200", got)
	}
	if calls := hook.Calls(); len(calls) != 2 || calls[1].Path != "/b?c" || string(calls[1].Body) != "two" {
		t.Errorf("got the calls %+v", calls)
	}
}
