package main

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func at(seconds int) time.Time { return time.Unix(1_800_000_000+int64(seconds), 0) }

// wellHandled is a scale-in of one pod that went as it should.
func wellHandled() evidence {
	return evidence{
		machine: &machine{
			kind: scaleIn, name: "node", instance: "i-1", group: "group", stopTimes: []time.Duration{2 * time.Second}, noticed: at(0),
			runs: []engine.RunRecord{{
				ID: "run", Event: engine.Event{Type: engine.LifecycleTerminate},
				Progress: engine.Progress{State: engine.StateFinished, Outcome: engine.Success, Finished: at(5)},
			}},
		},
		fates:   []lab.Fate{{Name: "pod", Signalled: at(1), Grace: 10 * time.Second, Gone: at(3)}},
		hooks:   []standin.Action{{Result: "CONTINUE", Ended: at(4)}},
		reports: []report{{Instance: "i-1", Node: "node", Run: "run", Worked: "i-1", Type: engine.LifecycleTerminate, Outcome: engine.Success}},
	}
}

func requireVerdict(t *testing.T, problems []string, want string) {
	t.Helper()
	if got := strings.Join(problems, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("the verdict is %q, want %q", got, want)
	}
}

func TestVerdictCatchesEachBrokenPromise(t *testing.T) {
	again := func(change func(*report)) func(*evidence) {
		return func(e *evidence) {
			e.reports = append(e.reports, e.reports[0])
			change(&e.reports[1])
		}
	}
	for _, c := range []struct {
		name, want string
		spoil      func(*evidence)
	}{
		{"all is well", "", func(*evidence) {}},
		{"a webhook is repeated", "", again(func(*report) {})},
		{"a pod stays", "left behind", func(e *evidence) { e.fates[0].Gone = time.Time{} }},
		{"a pod is killed", "no time to stop", func(e *evidence) { e.fates[0].Grace = 0 }},
		{"a budget is ignored", "against its budget", func(e *evidence) { e.opened = at(2) }},
		{"a spot node is emptied late", "after the notice", func(e *evidence) { e.kind, e.noticed = both, at(-120) }},
		{"the hook runs out", "timed out", func(e *evidence) { e.hooks[0].TimedOut = true }},
		{"the hook stays", "not completed", func(e *evidence) { e.hooks[0].Result = "" }},
		{"the hook goes early", "before its pods", func(e *evidence) { e.hooks[0].Ended = at(2) }},
		{"no run is recorded", "0 recorded runs", func(e *evidence) { e.runs = nil }},
		{"the run never ends", "is recorded as", func(e *evidence) { e.runs[0].Progress.Finished = time.Time{} }},
		{"finally is lost", "no webhook", func(e *evidence) { e.reports = nil }},
		{"the plugin's output is lost", "no webhook", func(e *evidence) { e.reports[0].Worked = "" }},
		{"a duplicate starts a run", "second run", again(func(r *report) { r.Run = "other" })},
		{"a refused cordon is hushed up", "is recorded as", func(e *evidence) { e.refused = true }},
		{"a false alarm follows", "reported as lost", again(func(r *report) { r.Outcome = engine.Lost })},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := wellHandled()
			c.spoil(&e)
			requireVerdict(t, judge([]evidence{e}), c.want)
		})
	}
}

func TestVerdictCountsScaleInsThatOverlapInAGroup(t *testing.T) {
	all := []evidence{wellHandled(), wellHandled(), wellHandled()}
	requireVerdict(t, judge(all), "3 machines of group draining at once")
	all[2].group = "another"
	requireVerdict(t, judge(all), "")
}

func TestVerdictCatchesHarmToAHealthyMachine(t *testing.T) {
	for want, spoil := range map[string]func(*corev1.Node, *lab.Fate){
		"":                  func(*corev1.Node, *lab.Fate) {},
		"cordoned":          func(n *corev1.Node, _ *lab.Fate) { n.Spec.Unschedulable = true },
		"signalled":         func(_ *corev1.Node, pod *lab.Fate) { pod.Signalled = at(0) },
		"should be waiting": func(n *corev1.Node, _ *lab.Fate) { n.Annotations = nil },
	} {
		node, pod := lab.NewNode(lab.NodeSpec{Annotations: map[string]string{
			record.Annotation: `{"version":1,"runs":[{"id":"a","event":{"type":"scheduled-maintenance"},"progress":{"state":"waiting"}}]}`,
		}}), lab.Fate{}
		spoil(node, &pod)
		requireVerdict(t, []string{harmTo(node, pod)}, want)
	}
}
