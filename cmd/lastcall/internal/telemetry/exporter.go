package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpEnv reads the variable for traces, or else the one for all signals.
func otlpEnv(suffix string) string {
	return cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_"+suffix), env("OTEL_EXPORTER_OTLP_"+suffix))
}

// newExporter returns nil if the environment asks for none.
func newExporter(ctx context.Context, log *slog.Logger) (sdktrace.SpanExporter, error) {
	// A node has seconds left, so retries start sooner than the SDK's five seconds.
	retry := otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 250 * time.Millisecond, MaxInterval: 2 * time.Second, MaxElapsedTime: 30 * time.Second}
	c, err := findCollector(retry)
	if c == nil {
		return nil, err
	}
	log.Info("exporting traces", "collector", c.host, "protocol", c.protocol)
	return otlptrace.New(ctx, c.client)
}

// CheckCollector sends one request, with no spans in it, to the collector that
// the environment names. It returns that collector's host, or "" if there is none.
func CheckCollector(ctx context.Context) (string, error) {
	c, err := findCollector(otlptracehttp.RetryConfig{})
	if c == nil {
		return "", err
	}
	if err := c.client.Start(ctx); err != nil {
		return c.host, err
	}
	defer func() { _ = c.client.Stop(ctx) }() // it has nothing left to send
	return c.host, c.client.UploadTraces(ctx, nil)
}

type collector struct {
	client         otlptrace.Client
	host, protocol string
}

// findCollector returns nil if the environment names none. The clients read
// the remaining variables themselves. The SDK's own default, a collector on
// localhost, is not used: on the host network that could be anybody's.
func findCollector(retry otlptracehttp.RetryConfig) (*collector, error) {
	kind := strings.ToLower(cmp.Or(env("OTEL_TRACES_EXPORTER"), "otlp"))
	endpoint := otlpEnv("ENDPOINT")
	switch {
	case strings.EqualFold(env("OTEL_SDK_DISABLED"), "true") || kind == "none":
		return nil, nil
	case !slices.Contains(strings.Split(strings.ReplaceAll(kind, " ", ""), ","), "otlp"):
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, but must be otlp or none", kind)
	case endpoint == "":
		return nil, nil
	}

	bare := !strings.Contains(endpoint, "://")
	if bare {
		endpoint = "https://" + endpoint
	}
	address, err := url.Parse(endpoint)
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errNotAnEndpoint
	}
	protocol := strings.ToLower(otlpEnv("PROTOCOL"))
	if protocol == "" && address.Port() == "4317" {
		protocol = "grpc"
	}

	switch protocol {
	case "grpc":
		return &collector{otlptracegrpc.NewClient(grpcOptions(address.Host, bare, otlptracegrpc.RetryConfig(retry))...), address.Host, protocol}, nil
	case "", "http/protobuf":
		if bare {
			return nil, errNotAnEndpoint
		}
		return &collector{otlptracehttp.NewClient(otlptracehttp.WithRetry(retry)), address.Host, "http/protobuf"}, nil
	}
	return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q, but must be grpc or http/protobuf", protocol)
}

var errNotAnEndpoint = errors.New("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://collector:4318")

func grpcOptions(host string, bare bool, retry otlptracegrpc.RetryConfig) []otlptracegrpc.Option {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 250*time.Millisecond, 5*time.Second
	options := []otlptracegrpc.Option{
		otlptracegrpc.WithRetry(retry),
		otlptracegrpc.WithDialOption(grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 5 * time.Second})),
	}
	if bare {
		options = append(options, otlptracegrpc.WithEndpoint(host))
	}
	return options
}
