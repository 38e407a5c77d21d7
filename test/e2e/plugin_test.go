package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

var pluginBuilds sync.Map

// pluginProgram builds a plugin of the checkout, once.
func pluginProgram(t *testing.T, pkg string) string {
	build, _ := pluginBuilds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) {
		return lab.Build(context.WithoutCancel(t.Context()), "./plugins/"+pkg)
	}))
	path, err := build.(func() (string, error))()
	lab.Check(t, err)
	return path
}

func pluginFaulty(t *testing.T) string { return pluginProgram(t, "internal/testplugin/cmd") }

// pluginRig is an agent on a node with one pod, whose pipeline has the steps
// under test, then a drain, and finally a webhook that reports the whole run.
type pluginRig struct {
	*lab.Lab
	t       *testing.T
	node    *corev1.Node
	pod     *corev1.Pod
	imds    *lab.EC2Mock
	otlp    *lab.Collector
	hook    *lab.Webhook
	handler *lab.Handler
}

type pluginReport struct {
	Run   engine.RunInfo
	Steps map[string]engine.StepResult
}

func newPluginRig(t *testing.T) *pluginRig {
	r := &pluginRig{Lab: lab.New(t), t: t, otlp: lab.NewCollector(t), hook: lab.NewWebhook(t)}
	r.node = r.Node(lab.NodeSpec{})
	r.pod = r.Pod(lab.PodSpec{Node: r.node.Name, App: "web", Grace: 5 * time.Second})
	r.imds = lab.NewEC2Mock(t, lab.InstanceID(r.node))
	return r
}

// start takes the declaration of the plugin "p" and the steps, in YAML's flow style.
func (r *pluginRig) start(plugin, steps string, env ...string) {
	r.handler = r.Run(lab.HandlerOptions{
		NodeName: r.node.Name, PodName: "agent", NoWait: true,
		// A killed handler leaves its plugins' socket folders behind.
		Env: slices.Concat(r.imds.Env(), r.otlp.Env(), []string{"TMPDIR=" + pluginSockets(r.t)}, env),
		Config: fmt.Sprintf(`
sources: {imds: {}}
plugins: {p: {startTimeout: 1m, %s}}
pipelines:
  - name: test
    events: [spot-interruption, scheduled-maintenance]
    steps: [{uses: cordon}, %s, {uses: drain}]
    finally: [{uses: webhook, with: {url: %q}}]
`, plugin, steps, r.hook.URL),
	})
}

// pluginSockets is short enough for a socket's path, unlike t.TempDir.
func pluginSockets(t *testing.T) string {
	folder, err := os.MkdirTemp("", "lc")
	lab.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

func (r *pluginRig) awaitLog(text string) {
	r.t.Helper()
	lab.Eventually(r.t, "the log saying "+text, func() bool { return strings.Contains(r.handler.Logs(), text) })
}

func (r *pluginRig) awaitReady() {
	r.t.Helper()
	lab.Await(r.t, func() error { _, err := r.handler.Get(r.t.Context(), "/readyz"); return err })
}

// interrupt plays a spot notice, and checks that the node is drained and finally runs before its deadline.
func (r *pluginRig) interrupt(notice time.Duration) pluginReport {
	r.t.Helper()
	deadline := time.Now().Add(notice)
	lab.Check(r.t, r.imds.Set(r.t.Context(), lab.EC2Notices{SpotTime: deadline}))
	report := r.report()
	if r.hook.Calls()[0].Time.After(deadline) {
		r.t.Error("the run ended after the machine had gone")
	}
	return report
}

func (r *pluginRig) report() (report pluginReport) {
	r.t.Helper()
	lab.Eventually(r.t, "the finally step", func() bool { return len(r.hook.Calls()) > 0 })
	lab.Check(r.t, json.Unmarshal(r.hook.Calls()[0].Body, &report))
	if drain := report.Steps["drain"]; drain.Outcome != engine.Success {
		r.t.Fatalf("the drain ended as %+v in %s", drain, r.hook.Calls()[0].Body)
	}
	r.AwaitGone(r.pod)
	return report
}

func (p pluginReport) expect(t *testing.T, step string, outcome engine.Outcome, text string) {
	t.Helper()
	if got := p.Steps[step]; got.Outcome != outcome || !strings.Contains(got.Error+string(got.Outputs), text) {
		t.Errorf("step %s: got %s, %q, %s; want %s with %q", step, got.Outcome, got.Error, got.Outputs, outcome, text)
	}
}

// expectSpan waits for a span of the plugin, and checks that it hangs from its step in the run's trace.
func (r *pluginRig) expectSpan(report pluginReport, name, step string) lab.Span {
	r.t.Helper()
	lab.Eventually(r.t, "the span "+name, func() bool { return len(r.otlp.Named(name)) > 0 && len(r.otlp.Named(step)) > 0 })
	span := r.otlp.Named(name)[0]
	if span.TraceID != report.Run.TraceID || span.ParentID != r.otlp.Named(step)[0].SpanID {
		r.t.Errorf("the span %s is not under the step %s: %+v", name, step, span)
	}
	return span
}

// pluginCLI runs a command of the built binary.
func pluginCLI(t *testing.T, dir string, wantCode int, args ...string) string {
	t.Helper()
	binary, err := lab.Binary()
	lab.Check(t, err)
	p := lab.Start(t, lab.Command{Program: binary, Args: args, Dir: dir})
	if code, err := p.Wait(t.Context()); err != nil || code != wantCode {
		t.Fatalf("%v exited with %d, %v; want %d", args, code, err, wantCode)
	}
	return p.Logs()
}

func TestPluginFaultFailsOnlyItsStep(t *testing.T) {
	t.Parallel()
	for do, want := range map[string]struct {
		outcome  engine.Outcome
		text     string
		restarts bool
	}{
		"crash":  {engine.Failure, "exit status 7", true},
		"huge":   {engine.Failure, "over the limit of 1 MiB", false},
		"flood":  {engine.Timeout, "time is up", false},
		"hang":   {engine.Timeout, "did not answer", true},
		"freeze": {engine.Timeout, "did not answer", true},
	} {
		t.Run(do, func(t *testing.T) {
			t.Parallel()
			r := newPluginRig(t)
			limit := "retries: 1"
			if want.outcome == engine.Timeout {
				limit = "timeout: 3s"
			}
			r.start(fmt.Sprintf("command: [%q]", pluginFaulty(t)), fmt.Sprintf(
				"{name: fault, uses: p/fault, with: {do: %s}, %s, continueOnError: true}, {name: next, uses: p/noop, continueOnError: true}", do, limit))
			r.awaitReady()
			report := r.interrupt(2 * time.Minute)
			report.expect(t, "fault", want.outcome, want.text)
			report.expect(t, "next", engine.Success, "")
			if want.restarts {
				lab.Eventually(t, "a restart", func() bool { return strings.Count(r.handler.Logs(), "plugin started") > 1 })
				r.awaitReady()
			}
			if size := len(r.handler.Logs()); size > 4<<20 {
				t.Errorf("the log has %d bytes", size)
			}
		})
	}
}

func TestHungPluginLeavesTheDrainItsTime(t *testing.T) {
	t.Parallel()
	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q]", pluginFaulty(t)), "{name: fault, uses: p/fault, with: {do: hang}, timeout: 1h}")
	r.awaitReady()
	r.interrupt(30*time.Second).expect(t, "fault", engine.Timeout, "leave the drain its time")
}

func TestNodeIsDrainedThoughAPluginCannotStart(t *testing.T) {
	t.Parallel()
	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q], env: {START: version}", pluginFaulty(t)), "{name: fault, uses: p/noop, continueOnError: true}")
	r.awaitLog("speaks version 2")
	r.interrupt(2*time.Minute).expect(t, "fault", engine.Failure, "speaks version 2")

	if body, err := r.handler.Get(t.Context(), "/readyz"); err == nil || !strings.Contains(body+err.Error(), "plugin/p") {
		t.Errorf("readiness is %q, %v", body, err)
	}
	if metrics, err := r.handler.Get(t.Context(), "/metrics"); !strings.Contains(metrics, `lastcall_healthy{part="plugin/p"} 0`) {
		t.Errorf("the metrics do not show the plugin as down (%v)", err)
	}
}

func TestPluginThatStartsLateServesItsSteps(t *testing.T) {
	t.Parallel()
	r, file := newPluginRig(t), filepath.Join(t.TempDir(), "needed")
	r.start(fmt.Sprintf("command: [%q], env: {NEEDS_FILE: %q}", pluginFaulty(t), file), "{name: probe, uses: p/probe, with: {do: telemetry}}")
	r.awaitLog("ended before its handshake")
	lab.Check(t, os.WriteFile(file, nil, 0o600))
	r.awaitLog("plugin started")
	report := r.interrupt(2 * time.Minute)
	report.expect(t, "probe", engine.Success, report.Run.TraceID)
}

func TestPluginSpansKeepTheirIDsAndLoseTheirSecrets(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]string{"at once": "[%q]", "after the notice": `[/bin/sh, -c, 'sleep 5; exec "$0"', %q]`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newPluginRig(t)
			r.start("command: "+fmt.Sprintf(command, pluginFaulty(t)), "{name: probe, uses: p/probe, with: {do: telemetry, tokens: {leak: hunter2}}}")
			report := r.interrupt(2 * time.Minute)
			span := r.expectSpan(report, "outer", "probe")
			report.expect(t, "probe", engine.Success, span.TraceID+"-"+span.SpanID)
			r.awaitLog("using [hidden]")
			if raw := span.Raw.String(); !strings.Contains(raw, "refused [hidden]") {
				t.Errorf("the span is %s", raw)
			}
		})
	}
}

func TestNoPluginOutlivesAKilledHandler(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can end a plugin's children")
	}
	t.Parallel()
	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q]", pluginFaulty(t)), "{name: child, uses: p/fault, with: {do: child}}")
	pids := regexp.MustCompile(`\d+`).FindAllString(string(r.interrupt(2 * time.Minute).Steps["child"].Outputs), -1)
	alive := func(pid string) bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err == nil && !strings.Contains(string(stat), ") Z")
	}
	if len(pids) != 2 || !alive(pids[0]) || !alive(pids[1]) {
		t.Fatalf("the plugin and its child are %v", pids)
	}
	// Only the handler is signalled, as the kernel would on running out of memory.
	r.handler.Signal(os.Kill)
	lab.Eventually(t, "the plugin and its child gone", func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestCommandsCoverAPluginsActions(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(name, env, with string) {
		lab.Check(t, os.WriteFile(filepath.Join(dir, name), fmt.Appendf(nil, `sources: {imds: {}}
plugins: {p: {command: [%q], startTimeout: 1m, env: {%s}}}
pipelines:
  - name: test
    events: [spot-interruption]
    steps:
      - uses: p/probe
        with:
          do: settings
          %s
`, pluginFaulty(t), env, with), 0o600))
	}
	write("good.yaml", "", "")
	write("typo.yaml", "", "cuont: 1")
	write("own.yaml", "", "items: [{name: bad}]")
	write("down.yaml", "START: version", "")
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"validate typo.yaml", 1, `typo.yaml:10:\d+: .*cuont`},
		{"validate own.yaml", 1, `own.yaml:10:\d+: .*is bad`},
		{"validate --no-plugins down.yaml", 0, `valid: `},
		{"validate down.yaml", 1, `down.yaml:2:\d+: error: .*speaks version 2`},
		{"actions p/probe --config good.yaml", 0, `A whole number\.`},
		{"schema --config good.yaml", 0, `p/probe`},
	} {
		if out := pluginCLI(t, dir, tc.code, strings.Fields(tc.args)...); !regexp.MustCompile(tc.want).MatchString(out) {
			t.Errorf("%s printed %.1000s\nwant %s", tc.args, out, tc.want)
		}
	}
}
