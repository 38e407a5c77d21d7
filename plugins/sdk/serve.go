package sdk

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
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

	"github.com/lastcall-dev/lastcall/internal/servicedns"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// Serve offers the actions to the lastcall process that started this one, and
// returns when that process stops it; the plugin then has a second to exit.
//
// It takes over standard input, and sets OpenTelemetry's global tracer provider
// and propagator, so that spans started from a call's context land in the run's trace.
// It also sets [net.DefaultResolver], so that the names of Services resolve as they do in lastcall.
func Serve(actions ...*Action) { ServePlugin(Plugin{Actions: actions}) }

// Plugin is all that one program offers.
type Plugin struct {
	Actions []*Action
	Sources []*Source
}

// ServePlugin is [Serve] for a plugin that has sources.
func ServePlugin(offered Plugin) {
	if os.Getenv(wire.CookieKey) != wire.CookieValue {
		fmt.Fprintf(os.Stderr, "This is a lastcall plugin: declare it under \"plugins\" in lastcall's configuration.\nTo try it, run: lastcall plugin check %s\n", os.Args[0])
		os.Exit(1)
	}
	if socket := os.Getenv(servicedns.SocketVariable); socket != "" {
		net.DefaultResolver = servicedns.Resolver(servicedns.Through(socket))
	}
	s := &server{actions: offered.Actions, sources: offered.Sources, tracing: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(&spanRelay{}))}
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
	pb.UnimplementedSourceServiceServer
	actions       []*Action
	sources       []*Source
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
	for _, source := range s.sources {
		reply.Sources = append(reply.Sources, wire.EncodeSource(source.described, source.maxSilence))
	}
	return reply, nil
}

func (s *server) Validate(ctx context.Context, request *pb.ValidateRequest) (*pb.ValidateResponse, error) {
	var validate func(context.Context, json.RawMessage) error
	if source, err := s.findSource(request.GetSource()); err == nil {
		validate = source.Validate
	} else if action, err := s.find(request.GetAction()); err == nil {
		validate = action.Validate
	} else {
		return nil, err
	}
	return &pb.ValidateResponse{Faults: wire.EncodeFaults(guard(func() error { return validate(ctx, wire.JSON(request.GetConfigJson())) }))}, nil
}

func (s *server) Watch(request *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.WatchResponse]) error {
	source, err := s.findSource(request.GetSource())
	if err != nil {
		return err
	}
	var sending sync.Mutex
	w := &Watcher{Node: request.GetNode(), DryRun: request.GetDryRun(), Report: func(notices []Notice, err error) {
		response := &pb.WatchResponse{}
		if err != nil {
			response.Error = cmp.Or(wire.Line(err.Error()), "the source gave no reason")
		}
		for _, n := range notices {
			response.Notices = append(response.Notices, wire.EncodeNotice(n.Node, Event{
				Type: n.Type, ID: n.ID, Effect: n.Effect, Description: n.Description, NoticeTime: n.NoticeTime, Deadline: n.Deadline, Attributes: n.Attributes,
			}))
		}
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(response) // it fails only once the context has ended
	}}
	return guard(func() error { return source.Watch(stream.Context(), w, wire.JSON(request.GetConfigJson())) })
}

func (s *server) findSource(name string) (*Source, error) {
	for _, source := range s.sources {
		if source.described.Name == name {
			return source, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "there is no source %q", name)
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
