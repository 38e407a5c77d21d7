//go:build linux && nodes

package nodes_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/nodelab"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

func TestUpgradeInMidDrainLosesNothing(t *testing.T) {
	skipIfShort(t)
	t.Run("and this version finishes", func(t *testing.T) { upgradeInMidDrain(t, false) })
	t.Run("and the released one finishes after a rollback", func(t *testing.T) { upgradeInMidDrain(t, true) })
}

func upgradeInMidDrain(t *testing.T, rollBack bool) {
	r, webhook := newRig(t), lab.NewWebhook(t)
	address, err := nodelab.Expose(webhook.URL)
	lab.Check(t, err)
	values := fmt.Sprintf("{preset: aws, webhook: {url: %q}}", address)
	installed = ""
	lab.Check(t, cluster.Uninstall(t.Context()))
	lab.Check(t, cluster.InstallReleased(t.Context(), values, first, second, cluster.Stays))

	// The released version leaves one run that is over, one that waits, and one in mid drain.
	r.run(lab.PodSpec{Node: second.Name})
	second.Notice(2 * time.Minute)
	r.awaitOutcome(second, engine.Success)
	over := r.awaitTermination(second, r.lastRun(second), engine.Success)
	second.Withdraw()
	lab.Eventually(t, "the node to be given back", func() bool { return !r.GetNode(second.Name).Spec.Unschedulable })

	schedule := func(in time.Duration) {
		second.Metadata.Schedule(imds.Maintenance{ID: "instance-event-" + r.Namespace, Code: "system-reboot", State: "active", NotBefore: time.Now().Add(in)})
	}
	maintenance := func() (run engine.RunRecord) {
		runs := r.record(second).Runs
		if i := slices.IndexFunc(runs, func(run engine.RunRecord) bool { return run.Event.Type == engine.ScheduledMaintenance && run.Live() }); i >= 0 {
			run = runs[i]
		}
		return run
	}
	schedule(48 * time.Hour)
	defer second.Metadata.Schedule()
	lab.Eventually(t, "the maintenance to wait", func() bool { return maintenance().Progress.State == engine.StateWaiting })

	// The budget holds the drain open.
	app := r.deploy(lab.PodSpec{Annotations: noSurge}, 0, nodes{first, second, cluster.Stays})
	_, err = r.Client.Budgets(r.Namespace).Create(t.Context(), lab.NewBudget(r.Namespace, app.Name, 3))
	lab.Check(t, err)
	r.awaitAllowed(app, 0)
	pod, stop := r.podOn(app, first), app.Load()
	defer stop()
	first.Notice(10 * time.Minute)
	lab.Eventually(t, "the drain", func() bool { return r.step(first, "drain").Outcome == engine.Running })
	begun := r.awaitTermination(first, r.lastRun(first), engine.Running)
	draining, waiting, undo := r.lastRun(first), maintenance(), r.record(first).Undo
	r.wantRecordOpensWhole(first)
	r.wantRecordOpensWhole(second)
	r.wantTerminationOpensWhole(begun)

	// A new owner counts on from a higher revision, and starts the step that was running again.
	moving := cmp.Options{
		cmpopts.IgnoreFields(engine.Progress{}, "Revision"),
		cmpopts.IgnoreSliceElements(func(step engine.StepRecord) bool { return step.Outcome == engine.Running }),
	}
	change := func(helm func() error) {
		before := r.lastRun(first).Progress.Revision
		lab.Check(t, helm())
		lab.Eventually(t, "the run to be resumed", func() bool { return r.lastRun(first).Progress.Revision > before+1000 })
		if diff := cmp.Diff([]engine.RunRecord{draining, waiting}, []engine.RunRecord{r.lastRun(first), maintenance()}, moving); diff != "" {
			t.Errorf("the runs (-released +now):\n%s", diff)
		}
		if diff := cmp.Diff(undo, r.record(first).Undo); diff != "" {
			t.Errorf("the changes to undo (-released +now):\n%s", diff)
		}
		if signalled, _ := cluster.Stopping(pod, "main"); !signalled.IsZero() || !r.GetNode(first.Name).Spec.Unschedulable {
			t.Fatalf("the node is not cordoned, or its pod was signalled, at %v", signalled)
		}
	}
	change(func() error { return cluster.Install(t.Context(), values) })
	if rollBack {
		change(func() error { return cluster.Rollback(t.Context()) })
	}

	r.kubectl("", "delete", "pdb", app.Name)
	r.awaitOutcome(first, engine.Success)
	lab.Check(t, app.WaitReady(t.Context(), first))
	schedule(10 * time.Minute)
	lab.Eventually(t, "the maintenance to be prepared", func() bool { return !maintenance().Progress.Finished.IsZero() })
	lab.Check(t, app.WaitReady(t.Context(), first, second))
	r.wantNoFailure(stop())
	if run := maintenance(); run.ID != waiting.ID || run.Progress.Outcome != engine.Success || len(webhook.Calls()) != 3 {
		t.Errorf("%d webhooks for three runs, and the maintenance is %+v", len(webhook.Calls()), run)
	}

	drained := r.awaitTermination(first, draining, engine.Success)
	if drained.Metadata.Name != begun.Metadata.Name || drained.Spec["traceID"] != begun.Spec["traceID"] || drained.Spec["podCount"] != 1.0 {
		t.Errorf("the drain's Termination was %+v, and is now %+v", begun, drained)
	}
	r.wantTerminationOpensWhole(over)
	r.wantTerminationOpensWhole(drained)
	r.wantTerminationOpensWhole(r.awaitTermination(second, waiting, engine.Success))
}

func (r *rig) record(node *nodelab.Node) engine.Record {
	r.t.Helper()
	stored, err := record.Read(r.GetNode(node.Name))
	lab.Check(r.t, err)
	return stored
}

// object is JSON as it was written, with any field that this version's types lack.
type object = map[string]any

// wantKept wants every field that was stored to have been read. Reading may add others.
func (r *rig) wantKept(what string, stored, opened object) {
	r.t.Helper()
	added := cmp.FilterPath(func(path cmp.Path) bool {
		_, isField := path.Last().(cmp.MapIndex)
		old, _ := path.Last().Values()
		return isField && !old.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(stored, opened, added); diff != "" {
		r.t.Errorf("%s (-stored +opened):\n%s", what, diff)
	}
}

func (r *rig) wantRecordOpensWhole(node *nodelab.Node) {
	r.t.Helper()
	current := r.GetNode(node.Name)
	read, err := record.Read(current)
	lab.Check(r.t, err)
	written, err := json.Marshal(read)
	lab.Check(r.t, err)
	var stored, opened object
	lab.Check(r.t, json.Unmarshal([]byte(current.Annotations[record.Annotation]), &stored))
	lab.Check(r.t, json.Unmarshal(written, &opened))
	// These say whether the rest may be read.
	delete(stored, "version")
	delete(stored, "providerID")
	r.wantKept("the record of "+node.Name, stored, opened)
}

type termination struct {
	Metadata struct{ Name string }
	Spec     object
}

// awaitTermination waits until a run has exactly one Termination, with this outcome.
func (r *rig) awaitTermination(node *nodelab.Node, run engine.RunRecord, outcome engine.Outcome) termination {
	r.t.Helper()
	var found []termination
	lab.Await(r.t, func() error {
		text, err := r.Kubectl(r.t.Context(), "", "get", "terminations", "--output=json")
		lab.Check(r.t, err)
		var list struct{ Items []termination }
		lab.Check(r.t, json.Unmarshal([]byte(text), &list))
		found = slices.DeleteFunc(list.Items, func(t termination) bool {
			return t.Spec["node"] != node.Name || t.Spec["id"] != run.ID || t.Spec["seen"] != run.Seen.Format(time.RFC3339Nano)
		})
		if len(found) != 1 || found[0].Spec["outcome"] != string(outcome) {
			return fmt.Errorf("want one Termination of %s with the outcome %s, and have %+v", run.ID, outcome, found)
		}
		return nil
	})
	return found[0]
}

func (r *rig) wantTerminationOpensWhole(stored termination) {
	r.t.Helper()
	var history struct{ Terminations []object }
	r.lastcall(&history, "history")
	i := slices.IndexFunc(history.Terminations, func(t object) bool { return t["name"] == stored.Metadata.Name })
	if i < 0 {
		r.t.Fatalf("the history lacks %s", stored.Metadata.Name)
	}
	r.wantKept("the Termination "+stored.Metadata.Name, stored.Spec, history.Terminations[i])
}
