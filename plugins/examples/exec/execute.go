package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/tether"
	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

// maxOutput is small because outputs are recorded on the Node.
const maxOutput = 16 << 10

type input struct {
	sdk.Event
	Node  sdk.Node                  `json:"node"`
	Pod   *sdk.Pod                  `json:"pod,omitempty"`
	Run   engine.RunInfo            `json:"run"`
	Steps map[string]sdk.StepResult `json:"steps"`
}

func execute(ctx context.Context, call *sdk.Call, c config, argv []string) (outputs, error) {
	stdin, err := json.Marshal(input{call.Event, call.Node, call.Pod, call.Run, call.Steps})
	if err != nil {
		return nil, sdk.Permanent(fmt.Errorf("encoding the event: %w", err))
	}
	stdout, stderr := &head{}, &logLines{log: call.Log}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = c.Dir, environment(ctx, call, c)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(stdin, '\n')), stdout, stderr
	// A program whose time is up gets SIGTERM, and two seconds later SIGKILL.
	cmd.Cancel = func() error { tether.Terminate(cmd.Process); return nil }
	cmd.WaitDelay = 2 * time.Second

	exited, err := tether.Start(cmd)
	if err != nil {
		return nil, sdk.Permanent(fmt.Errorf("starting the program: %w", err))
	}
	err = <-exited
	stderr.flush()
	out := stdout.outputs()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return out, nil
	case ctx.Err() != nil:
		return out, fmt.Errorf("%s was stopped: %w", argv[0], context.Cause(ctx))
	case stderr.last != "":
		err = fmt.Errorf("%w: %s", err, stderr.last)
	}
	err = fmt.Errorf("%s: %w", argv[0], err)
	if slices.Contains(c.RetryExitCodes, cmd.ProcessState.ExitCode()) {
		return out, err
	}
	return out, sdk.Permanent(err)
}

func environment(ctx context.Context, call *sdk.Call, c config) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "PLUGIN_") || strings.HasPrefix(entry, "LASTCALL_PLUGIN=")
	})
	env = append(env, "LASTCALL_NODE="+call.Node.Name, "LASTCALL_IDEMPOTENCY_KEY="+call.IdempotencyKey)
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	if parent := headers["traceparent"]; parent != "" {
		env = append(env, "TRACEPARENT="+parent)
	}
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	return env
}

// head keeps the start of a stream.
type head struct {
	kept      []byte
	truncated bool
}

func (h *head) Write(data []byte) (int, error) {
	room := maxOutput - len(h.kept)
	h.kept = append(h.kept, data[:min(room, len(data))]...)
	h.truncated = h.truncated || len(data) > room
	return len(data), nil
}

func (h *head) outputs() outputs {
	var out outputs
	if !h.truncated && json.Unmarshal(h.kept, &out) == nil && out != nil {
		return out
	}
	text, _ := json.Marshal(strings.TrimRight(string(h.kept), "\r\n")) // a string always encodes
	out = outputs{"stdout": text}
	if h.truncated {
		out["truncated"] = json.RawMessage("true")
	}
	return out
}

// logLines logs a stream line by line, and keeps the last line for an error.
type logLines struct {
	log  *slog.Logger
	line head
	last string
}

func (l *logLines) Write(data []byte) (int, error) {
	for part := range bytes.Lines(data) {
		_, _ = l.line.Write(part)
		if bytes.HasSuffix(part, []byte("\n")) {
			l.flush()
		}
	}
	return len(data), nil
}

func (l *logLines) flush() {
	if text := strings.TrimSpace(string(l.line.kept)); text != "" {
		l.last = text
		l.log.Info("program output", "line", text)
	}
	l.line = head{}
}
