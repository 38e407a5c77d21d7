package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

type stream = grpc.BidiStreamingServer[pb.HostMessage, pb.PluginMessage]

// converse serves one Run, Plan or Undo.
func (s *server) converse(stream stream, do func(context.Context, *Action, *Call, []byte, *pb.Result) error) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	request := first.GetCall()
	action, err := s.find(request.GetAction())
	if err != nil {
		return err
	}
	call := wire.DecodeCall(request)
	c := &conversation{stream: stream, scope: call.Scope, state: wire.JSON(request.GetRememberedJson()), answers: make(chan string, 1)}
	c.move(request.GetDeadlines())
	call.Runner, call.Log = c, slog.New(&logRelay{to: c})

	ctx, cancel := context.WithCancelCause(context.WithValue(stream.Context(), conversationKey{}, c))
	defer cancel(nil)
	go c.listen(cancel)
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": request.GetTraceparent()})
	ctx = trace.ContextWithSpan(ctx, stepSpan{trace.SpanFromContext(ctx), s.tracing})

	result := &pb.Result{}
	result.Error = wire.EncodeError(guard(func() error { return do(ctx, action, call, wire.JSON(request.GetConfigJson()), result) }))
	c.send(&pb.PluginMessage{Kind: &pb.PluginMessage_Result{Result: result}})
	return nil
}

// guard keeps one step's panic from failing the plugin's other steps.
func guard(do func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			// The value may hold a setting, so it travels in the error, where secrets are hidden.
			fmt.Fprintf(os.Stderr, "an action panicked\n%s", debug.Stack())
			err = Permanent(fmt.Errorf("panic: %v", p))
		}
	}()
	return do()
}

type conversationKey struct{}

// conversation is the [engine.Runner] of a served call.
type conversation struct {
	stream stream
	scope  engine.Scope
	// turn is held from a request to remember until its answer.
	turn    sync.Mutex
	answers chan string

	sending sync.Mutex
	over    bool

	mu        sync.Mutex
	deadlines engine.Deadlines
	moved     chan struct{}
	state     json.RawMessage
}

// send drops what comes after the result, or after the host has stopped listening.
func (c *conversation) send(message *pb.PluginMessage) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.over {
		return
	}
	c.over = message.GetResult() != nil
	_ = c.stream.Send(message)
}

func (c *conversation) listen(cancel context.CancelCauseFunc) {
	defer close(c.answers)
	for {
		message, err := c.stream.Recv()
		if err != nil {
			return
		}
		switch m := message.GetKind().(type) {
		case *pb.HostMessage_Deadlines:
			c.move(m.Deadlines)
		case *pb.HostMessage_Cancel:
			cancel(wire.DecodeCause(m.Cancel.GetCause()))
		case *pb.HostMessage_Remembered:
			c.answers <- m.Remembered.GetError()
		}
	}
}

func (c *conversation) move(to *pb.Deadlines) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.moved != nil {
		close(c.moved)
	}
	c.moved = make(chan struct{})
	c.deadlines = wire.DecodeDeadlines(to, c.moved)
}

func (c *conversation) Deadlines() engine.Deadlines {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deadlines
}

func (c *conversation) Current() engine.Scope { return c.scope }

func (c *conversation) Progress(message string) {
	c.send(&pb.PluginMessage{Kind: &pb.PluginMessage_Progress{Progress: wire.Line(message)}})
}

// Remember does not watch its context: the host answers or ends the stream within moments.
func (c *conversation) Remember(_ context.Context, state json.RawMessage) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	c.send(&pb.PluginMessage{Kind: &pb.PluginMessage_RememberJson{RememberJson: wire.Text(string(state))}})
	refusal, answered := <-c.answers
	if !answered {
		return errors.New("remembering the step's state: the call is over")
	}
	if refusal != "" {
		return Permanent(errors.New(refusal))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
	return nil
}

func (c *conversation) Recall() json.RawMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}
