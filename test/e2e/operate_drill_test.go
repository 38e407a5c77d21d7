package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const operateSpot = "--event=spot-interruption"

func TestDrillDrainsTheNodeAndRestorePutsItBack(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pods := a.Pods(5, lab.PodSpec{Node: a.node, StopTime: 300 * time.Millisecond})
	blocked := a.Pod(lab.PodSpec{Node: a.node, Name: "db-0", App: "db", StopTime: 300 * time.Millisecond})
	budget := a.Budget("db")
	a.start(lab.HandlerOptions{Config: strings.Replace(notifyingSpot, "{uses: drain}", "{uses: drain}, {uses: node.delete}", 1)})

	a.operate("trigger", a.node, operateSpot).exits(1, "pass --yes")
	a.requireUntouched(pods...)

	watching := a.operate("status", a.node, "--watch")
	watching.awaitText("No runs")
	drill := a.operate("trigger", a.node, operateSpot, "--deadline=10m", "--yes")
	blocker := "blocked by budget " + a.Namespace + "/db"
	drill.awaitText(blocker)
	a.operate("status", a.node).exits(0, "spot-interruption (drill): running", blocker, "left)")
	a.Allow(budget, 1)
	drill.exits(0, "the agent runs pipeline spot", "pod "+a.Namespace+"/db-0 is stopping, with 30s of grace", "pods ×5",
		"node.delete skipped", "Outcome: success", "The node is cordoned")
	a.AwaitGone(append(pods, blocked)...)
	lab.Eventually(t, "the drill's trace", func() bool { return len(a.otlp.Named("drain")) == 1 })
	drill.exits(0, "Trace: "+a.otlp.Named("drain")[0].TraceID)

	a.operate("trigger", a.node, operateSpot, "--yes").exits(1, "has a spot-interruption drill already")
	a.operate("retry", a.node).exits(1, "has no held run", "finished (success)")
	a.operate("restore", a.node).exits(0, "is restored")
	if a.GetNode(a.node).Spec.Unschedulable {
		t.Error("restore returned with the node cordoned")
	}
	a.operate("restore", a.node).exits(0, "nothing to restore")
	watching.awaitText("ended: an operator ran lastcall restore")
	watching.Signal(os.Interrupt)
	watching.exits(0, blocker, "finished (success)")

	again := a.Pod(lab.PodSpec{Node: a.node})
	var report struct {
		Outcome string
		Pods    []struct{ Name, Fate string }
		Restore struct{ Restored, Cordoned bool }
	}
	a.operate("trigger", a.node, operateSpot, "--yes", "--restore", "-o", "json").exits(0).decode(&report)
	if report.Outcome != "success" || len(report.Pods) != 1 || report.Pods[0].Name != again.Name || !report.Restore.Restored || report.Restore.Cordoned {
		t.Errorf("the second drill reported %+v", report)
	}

	a.operate("trigger", a.node, operateSpot, "--yes", "--destructive").exits(0, "the Node is deleted")
	a.operate("status", a.node).exits(1, "there is no node "+a.node)
}

const operateGated = `
sources: {imds: {}}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps:
      - {uses: cordon}
      - {name: gate, uses: webhook, retries: 0, continueOnError: false, with: {url: "${HOOK}"}}
      - {uses: drain}
`

func TestRetryTakesAHeldRunToItsEnd(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node})
	a.hook.Script(lab.Reply{Status: 500}, lab.Reply{Status: 503})
	a.start(lab.HandlerOptions{Config: operateGated})
	// Within ten minutes of the deadline, the drain would go ahead in spite of the gate.
	a.spotIn(20 * time.Minute)
	awaitRun(t, a.Lab, a.node, engine.SpotInterruption, inState(engine.StateHeld))

	a.operate("status").exits(1, a.node, "held (failure)", "lastcall retry")
	a.operate("retry", a.node).exits(1, "503", "The run is held")
	a.requireUntouched(pod)
	a.operate("retry", a.node).exits(0, "gate success", "Outcome: success")
	a.AwaitGone(pod)

	a.operate("restore", a.node).exits(1, "is not restored", "--force")
	if !a.GetNode(a.node).Spec.Unschedulable {
		t.Fatal("a node with a real notice was uncordoned without --force")
	}
	a.operate("restore", a.node, "--force").exits(0, "may still be taken away", "is restored")
	a.AwaitCordon(a.node, false)
}

func TestRestoreRevertsTheNodeItselfWhenTheHandlerIsGone(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	a.hook.Always(lab.Reply{Status: 500})
	a.start(lab.HandlerOptions{Config: operateGated})
	a.operate("trigger", a.node, operateSpot, "--yes").exits(1, "Outcome: failure", "The run is held")
	a.handler.Kill()

	a.operate("retry", a.node, "--wait=200ms").exits(1, "did not respond", "still held")
	a.operate("restore", a.node, "--wait=200ms").exits(0, "this command reverted", "is restored")
	a.AwaitCordon(a.node, false)

	a.handler = a.Restart(a.handler)
	awaitRun(t, a.Lab, a.node, engine.SpotInterruption, inState(engine.StateFinished))
	if calls := a.hook.Calls(); len(calls) != 1 || a.GetNode(a.node).Spec.Unschedulable {
		t.Errorf("the handler that came back went on with the drill: %d webhooks", len(calls))
	}
}

func TestInterruptedDrillSaysWhereItLeavesTheNode(t *testing.T) {
	a := newAgent(t, lab.NodeSpec{})
	pod := a.Pod(lab.PodSpec{Node: a.node, App: "db"})
	a.Budget("db")
	a.start(lab.HandlerOptions{Config: notifyingSpot})

	a.operate("trigger", a.node, "--event=rebalance-recommendation", "--yes", "--wait=200ms").exits(1, "taken back", "no pipeline matches")
	unclaimed := a.operate("trigger", a.node, operateSpot, "--role=controller", "--yes", "--wait=10m")
	unclaimed.awaitText("Started")
	unclaimed.Signal(os.Interrupt)
	unclaimed.exits(1, "the node is unchanged")
	if stored, err := record.Read(a.GetNode(a.node)); err != nil || len(stored.Runs) > 0 {
		t.Fatalf("drills that nobody claimed left %+v, %v", stored, err)
	}

	drill := a.operate("trigger", a.node, operateSpot, "--deadline=1h", "--yes")
	drill.awaitText("blocked by")
	drill.Signal(os.Interrupt)
	drill.exits(1, "the run goes on", "The node is cordoned", "lastcall restore "+a.node)
	a.operate("restore", a.node).exits(0, "is restored")
	a.awaitOutcome(engine.SpotInterruption, engine.Withdrawn)
	a.requireUntouched(pod)
}

func TestControllerRunsADrillAndItsPluginIsPlannedAndChecked(t *testing.T) {
	t.Parallel()
	// A controller takes up any node's drill, so it cannot share a cluster.
	l := lab.NewPrivate(t, lab.ControlPlaneOptions{})
	node := l.Node(lab.NodeSpec{Cloud: lab.GCE}).Name
	pod := l.Pod(lab.PodSpec{Node: node})
	plugin, err := lab.Build(t.Context(), "./plugins/examples/exec")
	lab.Check(t, err)
	mark := filepath.Join(t.TempDir(), "KernelDeadlock")
	config := fmt.Sprintf(`
sources: {nodeCondition: {conditions: [{type: KernelDeadlock, status: "True"}]}}
plugins: {exec: {command: [%q]}}
pipelines:
  - name: sick
    events: [node-condition]
    steps:
      - {uses: cordon}
      - {uses: drain}
      - {uses: exec/run, with: {command: [/bin/sh, -c, ': > "$0"', "%s/{{ .event.attributes.condition }}"]}}
`, plugin, filepath.Dir(mark))
	file := "--config=" + operateFile(t, config)

	operate(t, l.Admin, nil, "doctor", file).exits(0, "ok    source nodeCondition", "ok    plugin exec: it starts, and offers run")
	operate(t, l.Admin, nil, "plan", node, "--event=node-condition", file).exits(0, "no deadline", `Would run ["/bin/sh"`, mark)
	if _, err := os.Stat(mark); err == nil {
		t.Fatal("planning ran the plugin's step")
	}

	l.Run(lab.HandlerOptions{Config: config})
	operate(t, l.Admin, nil, "trigger", node, "--event=node-condition", "--attribute=condition=KernelDeadlock", "--yes", "--restore", "--wait=2m").
		exits(0, "the controller runs pipeline sick", "exec/run success", "is restored")
	l.AwaitGone(pod)
	_, err = os.Stat(mark)
	lab.Check(t, err)
}
