package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

type (
	stream = grpc.BidiStreamingClient[pb.HostMessage, pb.PluginMessage]
	method func(context.Context, ...grpc.CallOption) (stream, error)
)

// converse makes one call of Run, Plan or Undo. The result may come with an error.
func (r remote) converse(ctx context.Context, i *instance, d described, open method, call *engine.Call, config json.RawMessage) (*pb.Result, error) {
	i.account(+1, nil)
	defer i.account(-1, nil)

	// If the plugin started late, the loader could not know which settings are secret.
	call.KeepSecret(secretsIn(d.Config, config)...)
	settings, faults, err := r.check(ctx, i, d.Config, config)
	if err != nil {
		return nil, err
	}
	for _, fault := range engine.FieldErrors(faults) {
		if !fault.Warning {
			return nil, engine.Permanent(fmt.Errorf("invalid settings: %w", &fault))
		}
	}

	deadlines := call.Deadlines()
	if limit, ok := ctx.Deadline(); ok && (deadlines.Step.IsZero() || limit.Before(deadlines.Step)) {
		deadlines.Step = limit
	}
	request, headers := wire.EncodeCall(call), propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	request.Action, request.ConfigJson = r.action, settings
	request.Deadlines, request.Traceparent = wire.EncodeDeadlines(deadlines), headers["traceparent"]
	if call.Runner != nil {
		request.RememberedJson = wire.Text(string(call.Runner.Recall()))
	}

	c := &conversation{
		remote: r, instance: i, call: call, log: cmp.Or(call.Log, r.host.log), limit: newLimit(), spans: spans{hide: hider(call, d.Config, settings)},
		inbox: make(chan *pb.PluginMessage), outbox: make(chan *pb.HostMessage, 64),
	}
	c.outbox <- &pb.HostMessage{Kind: &pb.HostMessage_Call{Call: request}}
	// The stream outlasts the step's context, to carry the cause out and the last outputs back.
	streamCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	go c.transfer(streamCtx, open)
	result, abandoned, err := c.follow(ctx, deadlines.Changed)
	c.spans.replay(ctx)
	if abandoned {
		go c.awaitEnd(hangUp)
	} else {
		hangUp()
	}
	return result, err
}

// conversation keeps everything that can block on the plugin away from the step's goroutine.
type conversation struct {
	remote
	instance *instance
	call     *engine.Call
	log      *slog.Logger
	limit    *limit
	spans    spans

	outbox chan *pb.HostMessage
	inbox  chan *pb.PluginMessage
	// broken is set before inbox is closed.
	broken error
}

func (c *conversation) transfer(ctx context.Context, open method) {
	defer close(c.inbox)
	var s stream
	if s, c.broken = open(ctx); c.broken != nil {
		return
	}
	go func() {
		for {
			select {
			case message := <-c.outbox:
				_ = s.Send(message) // Recv reports the failure
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		var message *pb.PluginMessage
		if message, c.broken = s.Recv(); c.broken != nil {
			return
		}
		select {
		case c.inbox <- message:
		case <-ctx.Done():
			return
		}
		const costOfMessage = 512
		c.limit.pace(proto.Size(message) + costOfMessage)
	}
}

// tell drops the message if the plugin has stopped reading.
func (c *conversation) tell(message *pb.HostMessage) {
	select {
	case c.outbox <- message:
	default:
	}
}

// follow serves the plugin until its result, or until it is too late for one.
func (c *conversation) follow(ctx context.Context, moved <-chan struct{}) (result *pb.Result, abandoned bool, err error) {
	cancelled := ctx.Done()
	var tooLate <-chan time.Time
	for {
		select {
		case message, open := <-c.inbox:
			switch {
			case !open && errors.Is(c.broken, io.EOF) && ctx.Err() == nil:
				return nil, false, engine.Permanent(fmt.Errorf("plugin %s ended the call without a result", c.plugin))
			case !open:
				return nil, false, c.failure(ctx, c.instance, c.broken)
			case message.GetResult() != nil:
				return message.GetResult(), false, wire.DecodeError(message.GetResult().GetError(), context.Cause(ctx))
			}
			c.handle(ctx, message)
		case <-moved:
			deadlines := c.call.Deadlines()
			moved = deadlines.Changed
			c.tell(&pb.HostMessage{Kind: &pb.HostMessage_Deadlines{Deadlines: wire.EncodeDeadlines(deadlines)}})
		case <-cancelled:
			cancelled, tooLate = nil, time.After(c.host.timing.linger)
			c.tell(&pb.HostMessage{Kind: &pb.HostMessage_Cancel{Cancel: &pb.Cancel{Cause: wire.EncodeCause(context.Cause(ctx))}}})
		case <-tooLate:
			return nil, true, c.failure(ctx, c.instance, nil)
		}
	}
}

// awaitEnd has the plugin restarted if it goes on with a call that its step has given up on.
func (c *conversation) awaitEnd(hangUp context.CancelFunc) {
	defer hangUp()
	t := c.host.timing
	hung := time.After(t.hung)
	// If the whole process is stuck, waiting for its other calls would only fail them too.
	go func() {
		if !c.instance.ping(c.host.ctx, max(t.hung, t.pingTimeout)) {
			c.instance.askRestart(errFrozen)
		}
	}()
	for {
		select {
		case message, open := <-c.inbox:
			if !open || message.GetResult() != nil {
				return
			}
			if _, ok := message.GetKind().(*pb.PluginMessage_RememberJson); ok {
				c.answer(errors.New("the step is over"))
			}
		case <-hung:
			c.instance.account(0, errHung)
			return
		}
	}
}

func (c *conversation) handle(ctx context.Context, message *pb.PluginMessage) {
	switch m := message.GetKind().(type) {
	case *pb.PluginMessage_Progress:
		if c.limit.allow(c.log) {
			c.call.Progress(wire.Line(m.Progress))
		}
	case *pb.PluginMessage_Log:
		level := wire.DecodeLevel(m.Log.GetLevel())
		if c.log.Enabled(ctx, level) && c.limit.allow(c.log) {
			c.log.LogAttrs(ctx, level, wire.Line(m.Log.GetMessage()), attrs(m.Log.GetAttributes())...)
		}
	case *pb.PluginMessage_Span:
		c.spans.add(m.Span)
	case *pb.PluginMessage_RememberJson:
		c.answer(c.call.Remember(ctx, json.RawMessage(m.RememberJson)))
	}
}

func (c *conversation) answer(refusal error) {
	c.tell(&pb.HostMessage{Kind: &pb.HostMessage_Remembered{Remembered: &pb.Remembered{Error: wire.EncodeError(refusal).GetMessage()}}})
}

func attrs(values map[string]*pb.Value) []slog.Attr {
	const most = 64
	keys := slices.Sorted(maps.Keys(values))
	out := make([]slog.Attr, min(len(keys), most))
	for i := range out {
		out[i] = slog.Attr{Key: wire.Line(keys[i]), Value: wire.DecodeValue(values[keys[i]])}
	}
	return out
}
