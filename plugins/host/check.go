package host

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// CheckOptions say how far [Check] goes.
type CheckOptions struct {
	// Action limits the check to one action.
	Action string
	// Source limits it to one source.
	Source string
	// With is the settings to try, as a JSON object.
	With json.RawMessage
	// Pod, a JSON object, is laid over a made-up pod. Without it, only an action that needs a pod gets one.
	Pod json.RawMessage
	// Run also calls Run and Undo, whose effects are real, and has each source look once.
	Run bool
	// Log receives what the plugin prints and logs. It may be nil.
	Log *slog.Logger
}

// Finding is the result of one check.
type Finding struct {
	Check string `json:"check"`
	// Status is "pass", "warn", "skip" or "fail".
	Status string `json:"status"`
	Detail string `json:"detail,omitempty"`
}

// Check starts a plugin and tests that it keeps to the protocol, with a made-up event.
func Check(ctx context.Context, spec Spec, options CheckOptions) []Finding {
	c := &checker{CheckOptions: options, host: New(options.Log, nil), plugin: spec.Name}
	defer c.host.Close()
	actions, err := c.host.Open(ctx, spec)
	if !c.expect("start", err, fmt.Sprintf("speaks version %d of the protocol", wire.Version)) {
		return c.findings
	}
	i, err := c.host.await(ctx, spec.Name)
	if err != nil {
		c.expect("stay up", err, "")
		return c.findings
	}
	if i.tls {
		c.add("transport", "pass", "mutual TLS")
	} else {
		c.add("transport", "pass", "a private socket, without TLS")
	}
	if i.ping(ctx, validateTimeout) {
		c.add("health", "pass", "answers")
	} else {
		c.add("health", "fail", "grpc.health.v1.Health/Check must answer SERVING or UNIMPLEMENTED")
	}
	c.offers(ctx, actions, i.sources)

	if i.process.ended() {
		c.expect("stay up", fmt.Errorf("the plugin %w", i.process.fate()), "")
	} else if i.process.dismiss(c.host.timing.hung) {
		c.add("exit", "pass", "leaves when its standard input ends")
	} else {
		c.add("exit", "fail", "the plugin must exit when its standard input ends, which is how it learns that lastcall has gone")
	}
	return c.findings
}

type checker struct {
	CheckOptions
	host     *Host
	plugin   string
	findings []Finding
}

func (c *checker) add(check, status, detail string) {
	c.findings = append(c.findings, Finding{check, status, strings.ReplaceAll(detail, "\n", "; ")})
}

func (c *checker) expect(check string, err error, detail string) bool {
	if err != nil {
		c.add(check, "fail", err.Error())
		return false
	}
	c.add(check, "pass", detail)
	return true
}

func (c *checker) offers(ctx context.Context, actions []*engine.Action, sources []describedSource) {
	var names, sourceNames []string
	for _, a := range actions {
		names = append(names, a.Name)
	}
	for _, s := range sources {
		sourceNames = append(sourceNames, s.Name)
	}
	all := c.Action == "" && c.Source == ""
	switch known := strings.Join(slices.Concat(names, sourceNames), ", "); {
	case c.Action != "" && !slices.Contains(names, c.Action):
		c.add("actions", "fail", fmt.Sprintf("there is no action %s; the plugin has %s", c.Action, known))
		return
	case c.Source != "" && !slices.Contains(sourceNames, c.Source):
		c.add("sources", "fail", fmt.Sprintf("there is no source %s; the plugin has %s", c.Source, known))
		return
	case all && c.With != nil && len(actions)+len(sources) > 1:
		c.add("actions", "fail", "use --action or --source to say what the settings are for: "+known)
		return
	}
	for _, a := range actions {
		if all || c.Action == a.Name {
			if c.describe(a.Name, "action", a.Summary, a.Config); c.validate(ctx, remote{host: c.host, plugin: c.plugin, action: a.Name}, a.Config) {
				c.exercise(ctx, a)
			}
		}
	}
	for _, s := range sources {
		if r := (remote{host: c.host, plugin: c.plugin, source: s.Name}); all || c.Source == s.Name {
			if c.describe(s.Name, "source", s.Summary, s.Config); c.validate(ctx, r, s.Config) {
				c.watch(ctx, r, s.Role)
			}
		}
	}
}

func (c *checker) watch(ctx context.Context, r remote, role engine.Role) {
	check, node := r.source+": watch", ""
	if !c.Run {
		c.add(check, "skip", "--run has it look once")
		return
	}
	if role == engine.Agent {
		node = wire.SampleCall().Node.Name
	}
	notices, err := (&source{r, r.source, c.With}).first(ctx, node)
	c.expect(check, err, "reports "+humanize.Count(len(notices), "notice"))
}

func (c *checker) describe(name, kind, summary string, settings engine.Field) {
	check := name + ": describe"
	if summary == "" {
		c.add(check, "fail", "the "+kind+" has no summary")
	} else if missing := undocumented(settings, ""); len(missing) > 0 {
		c.add(check, "warn", "these settings have no doc: "+strings.Join(missing, ", "))
	} else {
		c.add(check, "pass", summary)
	}
}

func undocumented(f engine.Field, prefix string) (paths []string) {
	if f.Elem != nil {
		return undocumented(*f.Elem, prefix)
	}
	for _, member := range f.Fields {
		if member.Doc == "" {
			paths = append(paths, prefix+member.Name)
		}
		paths = append(paths, undocumented(member, prefix+member.Name+".")...)
	}
	return paths
}

// validate reports whether the settings can be used.
func (c *checker) validate(ctx context.Context, r remote, settings engine.Field) bool {
	check := r.action + r.source + ": validate"
	ctx, cancel := context.WithTimeout(ctx, validateTimeout)
	defer cancel()
	i, err := c.host.await(ctx, c.plugin)
	var faults error
	if err == nil {
		_, faults, err = r.check(ctx, i, settings, c.With)
	}
	unusable := slices.ContainsFunc(engine.FieldErrors(faults), func(f engine.FieldError) bool { return !f.Warning })
	switch {
	case unusable && c.With == nil && !c.Run:
		c.add(check, "skip", fmt.Sprintf("give settings with --with to check further (%v)", faults))
	case err != nil || unusable:
		c.expect(check, errors.Join(err, faults), "")
	case faults != nil:
		c.add(check, "warn", faults.Error())
	default:
		c.add(check, "pass", "accepts the settings")
	}
	return err == nil && !unusable
}

func (c *checker) exercise(ctx context.Context, a *engine.Action) {
	call := wire.SampleCall()
	if c.Pod != nil || a.Traits.Has(engine.NeedsPod) {
		call.Pod = wire.SamplePod()
	}
	if c.Pod != nil {
		decoder := json.NewDecoder(bytes.NewReader(c.Pod))
		decoder.DisallowUnknownFields()
		if !c.expect(a.Name+": pod", decoder.Decode(call.Pod), "is called as a step under eachPod") {
			return
		}
	}
	call.Log = c.host.log
	call.Runner = &checkRunner{call: call}
	attempt := func(check string, do func(context.Context) (string, error)) {
		ctx, cancel := context.WithTimeoutCause(ctx, cmp.Or(a.Timeout, defaultStepTimeout), engine.ErrTimeout)
		defer cancel()
		detail, err := do(ctx)
		c.expect(a.Name+": "+check, err, detail)
	}
	run := func(ctx context.Context) (string, error) {
		outputs, err := a.Run(ctx, call, c.With)
		call.Attempt++
		if err == nil && a.Outputs.Kind == engine.KindObject {
			err = declaredOutputs(a.Outputs, outputs)
		}
		return string(outputs), err
	}

	if a.Plan != nil {
		attempt("plan", func(ctx context.Context) (string, error) {
			plan, err := a.Plan(ctx, call, c.With)
			if err == nil && plan.Summary == "" {
				err = errors.New("the plan has no summary")
			}
			return plan.Summary, err
		})
	}
	if !c.Run {
		c.add(a.Name+": run", "skip", "--run tries it, with real effects")
		return
	}
	if !a.Traits.Has(engine.Endless) {
		attempt("run", run)
		attempt("run again", run)
	}
	c.expect(a.Name+": cancel", c.cancel(ctx, a, call), "ends a cancelled call")
	if a.Undo != nil {
		attempt("undo", func(ctx context.Context) (string, error) { return "", a.Undo(ctx, call, c.With) })
	}
}

// cancel sends a call with a Cancel right behind it.
func (c *checker) cancel(ctx context.Context, a *engine.Action, call *engine.Call) error {
	ctx, stop := context.WithTimeoutCause(ctx, c.host.timing.hung, errHung)
	defer stop()
	r := remote{host: c.host, plugin: c.plugin, action: a.Name}
	i, d, err := r.resolve(ctx)
	if err != nil {
		return err
	}
	request := wire.EncodeCall(call)
	request.Action, request.RememberedJson = a.Name, string(call.Runner.Recall())
	if request.ConfigJson, _, err = r.check(ctx, i, d.Config, c.With); err != nil {
		return err
	}
	s, err := i.service.Run(ctx)
	if err != nil {
		return r.failure(ctx, i, err)
	}
	// Recv reports a failure to send.
	_ = s.Send(&pb.HostMessage{Kind: &pb.HostMessage_Call{Call: request}})
	_ = s.Send(&pb.HostMessage{Kind: &pb.HostMessage_Cancel{Cancel: &pb.Cancel{Cause: pb.Cause_CAUSE_WITHDRAWN}}})
	for {
		message, err := s.Recv()
		switch {
		case message.GetResult() != nil || errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return r.failure(ctx, i, err)
		case message.GetRememberJson() != "":
			_ = call.Remember(ctx, json.RawMessage(message.GetRememberJson()))
			_ = s.Send(&pb.HostMessage{Kind: &pb.HostMessage_Remembered{Remembered: &pb.Remembered{}}})
		}
	}
}

// declaredOutputs fails for a key that expressions in later steps would be refused for.
func declaredOutputs(f engine.Field, outputs json.RawMessage) error {
	var values map[string]json.RawMessage
	_ = json.Unmarshal(outputs, &values) // Run has checked that it is an object
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !slices.ContainsFunc(f.Fields, func(member engine.Field) bool { return member.Name == key }) {
			return fmt.Errorf("it returned the output %q, which Describe does not list", key)
		}
	}
	return nil
}

// checkRunner carries what one call remembers to the next.
type checkRunner struct {
	call  *engine.Call
	state json.RawMessage
}

func (r *checkRunner) Deadlines() engine.Deadlines {
	return engine.Deadlines{Hard: r.call.Event.Deadline}
}
func (r *checkRunner) Current() engine.Scope   { return r.call.Scope }
func (r *checkRunner) Progress(message string) { r.call.Log.Info("progress", "message", message) }
func (r *checkRunner) Recall() json.RawMessage { return r.state }
func (r *checkRunner) Remember(_ context.Context, state json.RawMessage) error {
	r.state = state
	return nil
}
