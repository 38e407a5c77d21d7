package controller_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

var obedientPlugin = sync.OnceValues(func() (string, error) {
	return lab.Build(context.Background(), "./plugins/internal/testplugin/cmd")
})

// obeying returns a configuration whose plugin has a source that obeys a file, and the function that writes the file.
func (r *rig) obeying(role engine.Role) (options lab.HandlerOptions, order func(string, ...any)) {
	program, err := obedientPlugin()
	lab.Check(r.t, err)
	// This is short enough for a socket's path.
	folder, err := os.MkdirTemp("", "lc")
	lab.Check(r.t, err)
	r.t.Cleanup(func() { _ = os.RemoveAll(folder) })
	path := filepath.Join(folder, "order")
	order = func(format string, args ...any) {
		lab.Check(r.t, os.WriteFile(path+".new", fmt.Appendf(nil, format, args...), 0o600))
		lab.Check(r.t, os.Rename(path+".new", path))
	}
	order("{}")
	return lab.HandlerOptions{Env: []string{"TMPDIR=" + folder}, Config: fmt.Sprintf(`
eventTypes: {gpu-fault: {effect: reboot}}
plugins: {p: {command: [%q], env: {START: sources}, startTimeout: 1m}}
sources: {p/%s: {path: %q, token: hunter2-hunter2}}
pipelines:
  - name: gpu
    events: [gpu-fault]
    steps: [{uses: cordon}, {uses: p/noop}, {uses: drain}]`, program, role, path) + notify}, order
}

func TestFaultOfASourcePluginShowsInReadinessAndWithdrawsNothing(t *testing.T) {
	for fault, want := range map[string]string{
		`{"Do": "crash"}`:                       "exit status 3",
		`{"Do": "hang"}`:                        "silent for 2s",
		`{"Do": "end"}`:                         "ended its source",
		`{"Do": "fail"}`:                        "the provider refused",
		`{"Notices": [{"Type": "disk-fault"}]}`: `"disk-fault" is not among those`,
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, 0)
			m := r.machine(fleet{})
			options, order := r.obeying(engine.Agent)
			options.NodeName = m.node
			h := r.start(options)
			order(`{"Notices": [{"Type": "gpu-fault"}]}`)
			r.awaitOutcome(m, "gpu-fault", engine.Success)

			order("%s", fault)
			lab.Await(t, func() error {
				if body, err := h.Get(t.Context(), "/readyz"); !strings.Contains(fmt.Sprint(body, err), want) {
					return fmt.Errorf("readiness says %s, %w", body, err)
				}
				return nil
			})
			order(`{"Notices": [{"Type": "gpu-fault"}]}`)
			r.awaitMetric(h, 1, "lastcall_healthy", "part", "source/p/agent")
			if runs := r.runs(m); len(runs) != 1 || !runs[0].Live() || !r.GetNode(m.node).Spec.Unschedulable || strings.Contains(h.Logs(), "hunter2") {
				t.Fatalf("the runs are %+v", runs)
			}

			order("{}")
			r.AwaitCordon(m.node, false)
			r.wantWebhooks(m.node + " gpu-fault success")
		})
	}
}

func TestControllersSourcePluginNamesNodesAndItsEventOutlivesTheLeader(t *testing.T) {
	r := newRig(t, 0)
	named, identified, other := r.machine(fleet{node: lab.NodeSpec{Cloud: lab.BareMetal}}), r.machine(fleet{}), r.machine(fleet{})
	options, order := r.obeying(engine.Controller)
	leader := r.leader(options)
	r.standby(options)
	byID := fmt.Sprintf(`{"Type": "gpu-fault", "Node": %q}`, r.GetNode(identified.node).Spec.ProviderID)
	order(`{"Notices": [{"Type": "gpu-fault", "Node": "nowhere"}, {"Type": "gpu-fault", "Node": %q}, %s]}`, named.node, byID)
	r.awaitOutcome(named, "gpu-fault", engine.Success)
	r.awaitOutcome(identified, "gpu-fault", engine.Success)
	r.awaitLog(leader, "names no Node")

	leader.Kill()
	order(`{"Notices": [%s]}`, byID)
	r.AwaitCordon(named.node, false)
	r.wantUntouched(other)
	r.wantWebhooks(named.node+" gpu-fault success", identified.node+" gpu-fault success")
	if !r.GetNode(identified.node).Spec.Unschedulable {
		t.Error("an event that stands was withdrawn")
	}
}
