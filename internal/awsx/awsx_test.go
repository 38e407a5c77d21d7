package awsx_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/gate"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func inCloud(t *testing.T, test func(*testing.T, *standin.Cloud, *awsx.Region)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := standin.New()
		cloud.AddGroup(standin.Group{Name: "workers", Tags: map[string]string{"cluster": "prod"}, Hooks: []standin.Hook{{Name: "drain", Timeout: time.Minute}}})
		d, _ := depstest.New(t, nil)
		d.AWS.Use(cloud.Config())
		region, err := d.AWS.In(t.Context(), "")
		if err != nil {
			t.Fatal(err)
		}
		test(t, cloud, region)
	})
}

func TestRegionComesFromTheSDKThenTheEventThenTheQueue(t *testing.T) {
	const queue = "https://sqs.eu-west-1.amazonaws.com/1/q"
	for _, c := range []struct{ sdk, hint, queue, want string }{
		{"us-east-2", "eu-north-1", queue, "us-east-2"},
		{"", "eu-north-1", queue, "eu-north-1"},
		{"", "", queue, "eu-west-1"},
		{"", "example.com/", queue, "eu-west-1"},
		{"", "", "https://sqs.cn-north-1.amazonaws.com.cn/1/q", "cn-north-1"},
		{"", "", "https://sqs-fips.us-gov-west-1.amazonaws.com/1/q", "us-gov-west-1"},
		{"", "", "https://vpce-1.sqs.ap-south-1.vpce.amazonaws.com/1/q", "ap-south-1"},
		{"", "", "https://us-west-2.queue.amazonaws.com/1/q", "us-west-2"},
		{"", "", "http://127.0.0.1:5000/1/q", ""},
	} {
		d, _ := depstest.New(t, nil)
		config := standin.New().Config()
		config.Region = c.sdk
		d.AWS.Use(config)
		d.AWS.SetQueue(c.queue, nil)
		region, err := d.AWS.In(t.Context(), c.hint)
		if c.want == "" && (err == nil || !strings.Contains(err.Error(), "AWS_REGION")) || c.want != "" && (err != nil || region.Name != c.want) {
			t.Errorf("%+v: got %v, %v", c, region, err)
		}
	}
}

func TestGivenARegionAndCredentialsNoMetadataCallIsMade(t *testing.T) {
	var asked atomic.Int32
	metadata := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer metadata.Close()
	cloud := standin.New()
	cloud.AddGroup(standin.Group{Name: "workers", Instances: []string{"i-a"}})
	server := httptest.NewServer(cloud)
	defer server.Close()
	for _, variable := range append(standin.Env(server.URL), "AWS_EC2_METADATA_SERVICE_ENDPOINT="+metadata.URL) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	for _, sdkRegion := range []string{standin.Region, ""} {
		t.Setenv("AWS_REGION", sdkRegion)
		d, _ := depstest.New(t, nil)
		region, err := d.AWS.In(t.Context(), standin.Region)
		if err != nil {
			t.Fatal(err)
		}
		if group, err := region.Groups.Of(t.Context(), "i-a"); group != "workers" || asked.Load() != 0 {
			t.Errorf("group %q, error %v, %d metadata calls", group, err, asked.Load())
		}
	}
}

func TestDeniedCallNamesThePermissionAndIsAFailedSpan(t *testing.T) {
	inCloud(t, func(t *testing.T, cloud *standin.Cloud, region *awsx.Region) {
		spans := tracetest.NewSpanRecorder()
		ctx, _ := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("").Start(t.Context(), "step")
		cloud.Fail(standin.Fault{Code: "AccessDenied"})
		_, err := region.Groups.Hooks(ctx, "workers")
		denied, ok := errors.AsType[*awsx.DeniedError](err)
		if retry, _ := engine.Retryable(err); retry || !ok || denied.Permission != "autoscaling:DescribeLifecycleHooks" {
			t.Errorf("got %v", err)
		}
		ended := spans.Ended()
		if len(ended) != 1 || ended[0].Name() != "aws autoscaling:DescribeLifecycleHooks" || ended[0].SpanKind() != trace.SpanKindClient || ended[0].Status().Code != codes.Error {
			t.Errorf("spans: %v", ended)
		}
	})
}

func TestCallThatGetsNoAnswerTimesOut(t *testing.T) {
	inCloud(t, func(t *testing.T, cloud *standin.Cloud, region *awsx.Region) {
		cloud.Fail(standin.Fault{Hang: true})
		began := time.Now()
		if _, err := region.Groups.Of(t.Context(), "i-a"); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 10*time.Second {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestRetriesDoNotRunDryInAStorm(t *testing.T) {
	inCloud(t, func(t *testing.T, cloud *standin.Cloud, region *awsx.Region) {
		for i := range 150 {
			cloud.Fail(standin.Fault{Code: "InternalFailure", Times: 2})
			if _, err := region.Groups.Member(t.Context(), "i-a"); err != nil {
				t.Fatalf("call %d: %v", i, err)
			}
		}
	})
}

func TestManyLookUpsShareFewCalls(t *testing.T) {
	inCloud(t, func(t *testing.T, cloud *standin.Cloud, region *awsx.Region) {
		var all sync.WaitGroup
		for i := range 120 {
			id := fmt.Sprint("i-", i)
			cloud.AddInstances("workers", id)
			all.Go(func() {
				group, err := region.Groups.Of(t.Context(), id)
				tagged, tagErr := region.Groups.HasTag(t.Context(), group, "cluster=prod")
				hooks, hookErr := region.Groups.Hooks(t.Context(), group)
				if err = errors.Join(err, tagErr, hookErr); err != nil || !tagged || len(hooks) != 1 || hooks[0].GlobalTimeout != 100*time.Minute {
					t.Errorf("%s: %q %v %v %v", id, group, tagged, hooks, err)
				}
			})
		}
		all.Wait()
		if calls := cloud.Count(""); calls > 6 {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestAnOldAnswerStandsInWhileThrottled(t *testing.T) {
	inCloud(t, func(t *testing.T, cloud *standin.Cloud, region *awsx.Region) {
		for tag, want := range map[string]bool{"cluster": true, "cluster=prod": true, "cluster=test": false, "cluster=": false, "other": false} {
			if got, err := region.Groups.HasTag(t.Context(), "workers", tag); got != want || err != nil {
				t.Errorf("%s: %v, %v", tag, got, err)
			}
			cloud.Fail(standin.Fault{Code: "Throttling"})
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestOneWhoGivesUpDoesNotFailASharedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := gate.Batcher[string, int, int]{
			Ready: func(ctx context.Context) error { timeutil.Sleep(ctx, time.Second); return ctx.Err() },
			Call:  func(_ context.Context, _ string, items []int) (int, error) { return len(items), nil },
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go func() { _, _ = b.Do(impatient, "lane", 1) }()
		synctest.Wait()
		if size, err := b.Do(t.Context(), "lane", 2); size != 2 || err != nil {
			t.Errorf("a batch of %d, error %v", size, err)
		}
	})
}

func TestMemoForgetsTheOldest(t *testing.T) {
	var memo awsx.Memo[int, int]
	for i := range 5000 {
		memo.Put(i, i)
	}
	_, first := memo.Get(0, time.Hour)
	if _, recent := memo.Get(4000, time.Hour); first || !recent {
		t.Errorf("has the first: %v; has a recent one: %v", first, recent)
	}
}

func TestQueueIsCalledAtTheEndpointThatItsURLAsksFor(t *testing.T) {
	for host, own := range map[string]bool{
		"sqs.us-east-1.amazonaws.com":                        false,
		"sqs-fips.us-east-1.amazonaws.com":                   true,
		"sqs.us-east-1.api.aws":                              true,
		"vpce-0a1-b2.sqs.us-east-1.vpce.amazonaws.com":       true,
		"sqs-fips.us-east-1.amazonaws.com.elsewhere.example": false,
	} {
		d, _ := depstest.New(t, nil)
		config := standin.New().Config()
		config.BaseEndpoint = nil
		d.AWS.Use(config)
		d.AWS.SetQueue("https://"+host+"/1/q", nil)
		region, err := d.AWS.In(t.Context(), "us-east-1")
		if err != nil {
			t.Fatal(err)
		}
		if got := region.SQS.Options().BaseEndpoint; (got != nil) != own || own && *got != "https://"+host {
			t.Errorf("%s: the endpoint is %v", host, got)
		}
	}
}
