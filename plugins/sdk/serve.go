package sdk

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// Serve offers the actions to the lastcall process that started this one, and
// returns when that process stops it; the plugin then has a second to exit.
//
// It takes over standard input, and sets OpenTelemetry's global tracer provider
// and propagator, so that spans started from a call's context land in the run's trace.
func Serve(actions ...*Action) {
	if os.Getenv(wire.CookieKey) != wire.CookieValue {
		fmt.Fprintf(os.Stderr, "This is a lastcall plugin: declare it under \"plugins\" in lastcall's configuration.\nTo try it, run: lastcall plugin check %s\n", os.Args[0])
		os.Exit(1)
	}
	s := &server{actions: actions, tracing: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(&spanRelay{}))}
	otel.SetTracerProvider(s.tracing)
	otel.SetTextMapPropagator(propagation.TraceContext{})

	stdout, stderr := os.Stdout, os.Stderr
	s.restoreOutput = sync.OnceFunc(func() { os.Stdout, os.Stderr = stdout, stderr })
	done := make(chan struct{}, 2)
	// The host holds the other end of standard input for as long as it wants the plugin.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		done <- struct{}{}
	}()
	go func() {
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: wire.Handshake(),
			Plugins:         wire.Plugins(s),
			Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error, DisableTime: true}),
			GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
				return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(math.MaxInt32))...)
			},
		})
		done <- struct{}{}
	}()
	<-done
}

type server struct {
	pb.UnimplementedPluginServiceServer
	actions       []*Action
	tracing       trace.TracerProvider
	restoreOutput func()
}

func (s *server) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	// go-plugin tunnels output through gRPC, where a plugin's last words before
	// it exits would be lost. The host reads the real pipes as well, so use those.
	s.restoreOutput()

	reply := &pb.DescribeResponse{}
	for _, action := range s.actions {
		reply.Actions = append(reply.Actions, wire.EncodeAction(action))
	}
	return reply, nil
}

func (s *server) Validate(ctx context.Context, request *pb.ValidateRequest) (*pb.ValidateResponse, error) {
	action, err := s.find(request.GetAction())
	if err != nil {
		return nil, err
	}
	err = guard(func() error { return action.Validate(ctx, wire.JSON(request.GetConfigJson())) })
	return &pb.ValidateResponse{Faults: wire.EncodeFaults(err)}, nil
}

func (s *server) Run(stream stream) error {
	return s.converse(stream, func(ctx context.Context, action *Action, call *Call, config []byte, result *pb.Result) error {
		outputs, err := action.Run(ctx, call, config)
		result.OutputsJson = wire.Text(string(outputs))
		return err
	})
}

func (s *server) Plan(stream stream) error {
	return s.converse(stream, func(ctx context.Context, action *Action, call *Call, config []byte, result *pb.Result) error {
		if action.Plan == nil {
			return Permanent(fmt.Errorf("action %s has no plan", action.Name))
		}
		plan, err := action.Plan(ctx, call, config)
		result.Plan = wire.EncodePlan(plan)
		return err
	})
}

func (s *server) Undo(stream stream) error {
	return s.converse(stream, func(ctx context.Context, action *Action, call *Call, config []byte, _ *pb.Result) error {
		if action.Undo == nil {
			return nil
		}
		return action.Undo(ctx, call, config)
	})
}

func (s *server) find(name string) (*Action, error) {
	for _, action := range s.actions {
		if action.Name == name {
			return action, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "there is no action %q", name)
}
