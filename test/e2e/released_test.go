package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestPluginBuiltFromTheReleasedSDKRuns(t *testing.T) {
	source := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), filepath.Join(lab.Root(), "hack", "released.sh"), source).CombinedOutput(); err != nil {
		t.Skipf("%v: %s", err, out)
	}
	lab.Check(t, os.CopyFS(filepath.Join(source, "greeter"), os.DirFS("testdata/released-plugin")))
	program := filepath.Join(source, "plugin")
	if out, err := exec.CommandContext(t.Context(), "go", "-C", source, "build", "-o", program, "./greeter").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Parallel()
	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q]", program), "{name: greet, uses: p/greet, with: {greeting: Farewell}, continueOnError: true},"+
		"{name: pods, uses: drain, with: {eachPod: [{steps: [{uses: p/greet, with: {greeting: '{{ .pod.name }}'}}]}]}}")
	r.awaitReady()
	r.interrupt(2*time.Minute).expect(t, "greet", engine.Success, "Farewell, "+r.node.Name)
	pods := awaitRun(t, r.Lab, r.node.Name, engine.SpotInterruption, inState(engine.StateFinished)).Progress.Pods
	if len(pods) != 1 || !strings.Contains(string(pods[0].Steps[0].Outputs), r.pod.Name+", "+r.node.Name) {
		t.Errorf("as a step for each pod: %+v", pods)
	}
}
