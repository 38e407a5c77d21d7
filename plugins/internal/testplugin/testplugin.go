// Package testplugin is a plugin for tests: one action uses all that the SDK
// offers, and another misbehaves to order.
package testplugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

// Main serves the actions. The variable START makes the start go wrong, or adds sources.
func Main() {
	if need := os.Getenv("NEEDS_FILE"); need != "" {
		if _, err := os.Stat(need); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(3)
		}
	}
	if file := os.Getenv("AWAITS_FILE"); file != "" {
		for _, err := os.Stat(file); err != nil; _, err = os.Stat(file) {
			time.Sleep(20 * time.Millisecond)
		}
	}
	switch os.Getenv("START") {
	case "hang":
		time.Sleep(time.Hour)
	case "version":
		fmt.Println("1|2|unix|/nowhere|grpc")
		time.Sleep(time.Hour)
	case "public":
		fmt.Println("1|1|tcp|127.0.0.1:1|grpc")
		time.Sleep(time.Hour)
	case "chatter":
		fmt.Println("starting up, with the token", os.Getenv("TOKEN"))
	case "sources":
		sdk.ServePlugin(sdk.Plugin{Actions: []*sdk.Action{Noop()}, Sources: []*sdk.Source{obedient(sdk.Agent), obedient(sdk.Controller)}})
	case "twins":
		sdk.Serve(Noop(), Noop())
	}
	sdk.Serve(Probe(), Noop(), fault())
}

// Noop does nothing.
func Noop() *sdk.Action {
	return sdk.Define(sdk.Definition[sdk.None, sdk.None]{
		Name: "noop", Summary: "Does nothing.",
		Run: func(context.Context, *sdk.Call, sdk.None) (sdk.None, error) { return sdk.None{}, nil },
	})
}

type probeConfig struct {
	Do     string            `json:"do" required:"true" doc:"What to do."`
	Mode   string            `json:"mode" enum:"a,b" default:"a" doc:"A choice."`
	Wait   time.Duration     `json:"wait" default:"90s" doc:"A duration."`
	Count  int64             `json:"count" doc:"A whole number."`
	Tokens map[string]string `json:"tokens" secret:"true" doc:"Secrets."`
	Items  []struct {
		Name string `json:"name" doc:"A name."`
	} `json:"items" doc:"A list."`
}

// Seen is the outputs of [Probe].
type Seen struct {
	Text  string       `json:"text,omitempty"`
	Scope engine.Scope `json:"scope,omitzero"`
}

// Probe reports what a call gives it, and uses what a call offers.
func Probe() *sdk.Action {
	return sdk.Define(sdk.Definition[probeConfig, Seen]{
		Name: "probe", Summary: "Probes the call.", Doc: "More *words*.", Timeout: 7 * time.Second, Traits: sdk.NeedsNode | engine.Waits,
		Validate: func(c probeConfig) (err error) {
			for i, item := range c.Items {
				if item.Name != "good" {
					err = errors.Join(err, &sdk.FieldError{Path: fmt.Sprintf("items.%d.name", i), Message: "is " + item.Name, Warning: item.Name == "odd"})
				}
			}
			return err
		},
		Run: probe,
		Plan: func(_ context.Context, call *sdk.Call, c probeConfig) (sdk.Plan, error) {
			return sdk.Plan{Summary: c.Do + " " + call.Node.Name, Details: []string{"detail"}, Warnings: []string{"warning"}, Takes: c.Wait, Data: []byte(`{"a":1}`)}, nil
		},
		Undo: func(_ context.Context, call *sdk.Call, _ probeConfig) error {
			var state string
			call.Recall(&state)
			call.Progress("undoing " + state)
			return nil
		},
	})
}

func probe(ctx context.Context, call *sdk.Call, c probeConfig) (Seen, error) {
	switch c.Do {
	case "settings":
		return Seen{Text: fmt.Sprint(c.Mode, " ", c.Wait, " ", c.Count, " ", c.Tokens)}, nil
	case "scope":
		return Seen{Text: fmt.Sprint(call.Step, " ", call.IdempotencyKey, " ", call.Attempt, " ", call.Started.Unix()), Scope: call.Scope}, nil
	case "fail":
		return Seen{Text: "partial"}, errors.New("no quorum")
	case "permanent":
		return Seen{}, sdk.Permanent(errors.New("no quorum"))
	case "later":
		return Seen{}, sdk.RetryAfter(errors.New("no quorum"), c.Wait)
	case "remember":
		var state string
		call.Recall(&state)
		err := call.Remember(ctx, state+"x")
		call.Recall(&state)
		return Seen{Text: state}, err
	case "wait":
		call.Progress("waiting")
		<-ctx.Done()
		return Seen{Text: context.Cause(ctx).Error()}, fmt.Errorf("waiting: %w", context.Cause(ctx))
	case "deadlines":
		before := call.Deadlines()
		call.Progress("waiting")
		<-before.Changed
		return Seen{Text: fmt.Sprint(before.Step.Unix(), before.Hard.Unix(), call.Deadlines().Step.Unix(), call.Deadlines().Hard.IsZero())}, nil
	case "telemetry":
		call.Log.Debug("unwanted")
		call.Log.With("a", 1).WithGroup("g").Warn("careful", "b", true, "c", "d")
		tracer := trace.SpanFromContext(ctx).TracerProvider().Tracer("probe")
		ctx, outer := tracer.Start(ctx, "outer", trace.WithAttributes(attribute.Int("n", 3)))
		if token := c.Tokens["leak"]; token != "" {
			outer.RecordError(errors.New("refused " + token))
			call.Log.Info("using " + token)
		}
		_, inner := tracer.Start(ctx, "inner", trace.WithSpanKind(trace.SpanKindClient))
		inner.AddEvent("retried")
		inner.SetStatus(codes.Error, "refused")
		inner.End()
		outer.End()
		return Seen{Text: inner.SpanContext().TraceID().String() + "-" + outer.SpanContext().SpanID().String()}, nil
	}
	return Seen{}, nil
}

type faultConfig struct {
	Do string `json:"do" required:"true" doc:"How to misbehave."`
}

type faultOutputs struct {
	Text string `json:"text"`
}

func fault() *sdk.Action {
	return sdk.Define(sdk.Definition[faultConfig, faultOutputs]{
		Name: "fault", Summary: "Misbehaves.",
		Run: func(ctx context.Context, call *sdk.Call, c faultConfig) (faultOutputs, error) {
			text, err := misbehave(ctx, call, c.Do)
			return faultOutputs{text}, err
		},
	})
}

func misbehave(ctx context.Context, call *sdk.Call, do string) (string, error) {
	call.Progress(do)
	switch do {
	case "pid":
		return strconv.Itoa(os.Getpid()), nil
	case "env":
		return strings.Join(os.Environ(), "\x00"), nil
	case "child":
		child := exec.Command("/bin/sleep", "1000")
		if err := child.Start(); err != nil {
			return "", err
		}
		call.Log.Info("started a child", "pid", os.Getpid(), "child", child.Process.Pid)
		return fmt.Sprint(os.Getpid(), child.Process.Pid), nil
	case "crash":
		fmt.Fprintln(os.Stderr, "last words")
		os.Exit(7)
	case "panic":
		panic("oh no")
	case "hang":
		time.Sleep(time.Hour)
	case "freeze":
		_ = exec.Command("/bin/sh", "-c", "kill -STOP $PPID").Run()
		time.Sleep(time.Hour)
	case "flood":
		for ctx.Err() == nil {
			fmt.Println("flood")
			fmt.Fprint(os.Stderr, strings.Repeat("endless line ", 100))
			call.Log.Info("flood")
		}
	case "huge":
		return strings.Repeat("x", 16<<20), nil
	case "binary":
		call.Progress("\xff")
		return "", errors.New("bad \xff byte")
	}
	return "", context.Cause(ctx)
}
