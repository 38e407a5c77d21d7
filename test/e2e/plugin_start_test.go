package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestNoticeWaitsForNoPluginThatItsDrainDoesNotNeed(t *testing.T) {
	t.Parallel()
	const spot = "\n  - {name: spot, events: [spot-interruption], steps: [{uses: cordon}, {uses: drain}"
	for name, c := range map[string]struct{ sources, pipelines string }{
		"nothing uses it":          {"", spot + "]}"},
		"another pipeline uses it": {"", spot + "]}\n  - {name: other, events: [scheduled-maintenance], steps: [{uses: p/noop}]}"},
		"a later step uses it":     {"", spot + ", {uses: p/noop}]}"},
		"it is another source":     {", p/agent: {}", spot + "]}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newPluginRig(t)
			lab.Check(t, r.imds.Set(t.Context(), lab.EC2Notices{SpotTime: time.Now().Add(2 * time.Minute)}))
			r.Run(lab.HandlerOptions{
				NodeName: r.node.Name, NoWait: true, Env: append(r.imds.Env(), "TMPDIR="+pluginSockets(t)),
				Config: fmt.Sprintf("sources: {imds: {}%s}\nplugins: {p: {command: [%q], env: {START: hang}, startTimeout: 1h}}\npipelines:%s", c.sources, pluginFaulty(t), c.pipelines),
			})
			r.AwaitSignalled(r.pod)
		})
	}
}

// startSlowly starts a handler whose plugin comes up only once the returned function is called.
func (r *pluginRig) startSlowly(steps string) (release func()) {
	file := filepath.Join(r.t.TempDir(), "go")
	r.start(fmt.Sprintf("command: [%q], env: {AWAITS_FILE: %q}", pluginFaulty(r.t), file), steps)
	lab.Eventually(r.t, "the handler to go on without its plugin", func() bool {
		_, err := r.handler.Get(r.t.Context(), "/readyz")
		return err != nil && strings.Contains(err.Error(), "still starting")
	})
	return func() { lab.Check(r.t, os.WriteFile(file, nil, 0o600)) }
}

func TestSlowPluginIsStartedOnceAndServesItsSteps(t *testing.T) {
	t.Parallel()
	r := newPluginRig(t)
	release := r.startSlowly("{name: probe, uses: p/probe, with: {do: telemetry}}")
	release()
	r.awaitReady()
	report := r.interrupt(2 * time.Minute)
	r.expectSpan(report, "outer", "probe")
	if starts := strings.Count(r.handler.Logs(), "plugin started"); starts != 1 {
		t.Errorf("the plugin was started %d times", starts)
	}
}

func TestFaultInASlowPluginsStepStillEndsTheHandler(t *testing.T) {
	t.Parallel()
	r := newPluginRig(t)
	release := r.startSlowly("{uses: p/nope}")
	release()
	status, err := r.handler.Wait(t.Context())
	lab.Check(t, err)
	if status != 1 || !strings.Contains(r.handler.Logs(), `has no action "nope"`) {
		t.Errorf("it exited with %d", status)
	}
}
