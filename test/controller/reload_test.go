package controller_test

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// saying is a spot pipeline whose webhook has this body.
func saying(body string) string {
	return `
pipelines:
  - {name: spot, events: [spot-interruption], steps: [{uses: cordon}, {uses: drain}], finally: [{uses: webhook, with: {url: "${HOOK}", body: ` + body + `}}]}
`
}

func (r *rig) rewrite(h *lab.Handler, text string) {
	r.t.Helper()
	lab.Check(r.t, os.WriteFile(h.ConfigFile, []byte(text), 0o600))
}

func (r *rig) interrupt(f fleet) {
	r.t.Helper()
	m := r.machine(f)
	r.queue.Send(standin.Spot(m.id, "terminate"))
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
}

func TestEditedConfigurationTakesEffectAndABadOneIsRefused(t *testing.T) {
	r := newRig(t, time.Hour)
	// With a limit of its own, the handler gets no second file from the lab, and so can be left with no configuration.
	h := r.leader(lab.HandlerOptions{Config: r.config(saying("first")) + "maxUnavailableNodes: 20%\n"})
	r.rewrite(h, r.config(saying("second")))
	r.awaitLog(h, "reloaded the configuration")
	r.interrupt(fleet{})

	for text, why := range map[string]string{
		r.config(strings.Replace(saying("third"), "uses: drain", "uses: drian", 1)): `did you mean \"drain\"`,
		"sources: {imds: {}}": "a change of role needs a restart",
		"":                    "holds no configuration",
		r.config(saying("third")) + "plugins: {p: {command: [/no/such/program]}}": "plugin p cannot start",
	} {
		r.rewrite(h, text)
		h.Signal(syscall.SIGHUP)
		lab.Eventually(t, "a refusal with "+why, func() bool {
			_, last, _ := strings.Cut(h.Logs()[strings.LastIndex(strings.TrimSpace(h.Logs()), "\n"):], "is refused")
			return strings.Contains(last, why)
		})
		r.awaitMetric(h, 1, "lastcall_config_drift")
	}
	r.interrupt(fleet{})
	r.wantWebhooks("second", "second")
	lab.Check(t, h.WaitHTTP(t.Context(), h.URL+"/readyz"))

	r.rewrite(h, r.config(saying("second")))
	r.awaitMetric(h, 0, "lastcall_config_drift")
	r.awaitMetric(h, 1, "lastcall_config_info")
	if strings.Count(h.Logs(), "msg=leading") != 1 {
		t.Error("the replica stopped leading")
	}
}

func TestReloadLetsARunFinishAndKeepsOneThatWaits(t *testing.T) {
	r := newRig(t, time.Hour)
	const waiting = "  - {name: later, events: [rebalance-recommendation], concurrency: {limit: 1}, steps: [{uses: cordon}]}\n"
	h := r.leader(lab.HandlerOptions{Config: r.config(saying("first") + waiting)})
	busy, queued, budget := r.machine(guarded), r.machines(fleet{count: 2}), r.Budget("db")
	r.queue.Send(standin.Rebalance(queued[0].id))
	r.awaitOutcome(queued[0], engine.RebalanceRecommendation, engine.Success)
	r.queue.Send(standin.Rebalance(queued[1].id))
	r.awaitRun(queued[1], engine.RebalanceRecommendation, engine.StateWaiting)
	r.queue.Send(standin.Spot(busy.id, "terminate"))
	r.awaitStep(busy, "drain")

	r.rewrite(h, r.config(saying("second")+strings.Replace(waiting, "limit: 1", "limit: 2", 1)))
	h.Signal(syscall.SIGHUP)
	r.awaitLog(h, "waits for runs to finish")
	r.Allow(budget, 1)
	r.awaitOutcome(busy, engine.SpotInterruption, engine.Success)
	r.awaitOutcome(queued[1], engine.RebalanceRecommendation, engine.Success)
	r.interrupt(fleet{})
	r.wantWebhooks("first", "second")
}

func TestMessageThatComesAgainAfterAReloadStartsNoSecondRun(t *testing.T) {
	r := newRig(t, time.Hour)
	h := r.leader(lab.HandlerOptions{Config: r.config(saying("first"))})
	const instance = "i-0c1c1c1c1c1c1c1c1"
	r.cloud.AddInstances(workers, instance)
	message := standin.Spot(instance, "terminate")
	r.queue.Send(message)
	r.awaitEmptyQueue()

	r.rewrite(h, r.config(saying("second")))
	h.Signal(syscall.SIGHUP)
	r.awaitLog(h, "reloaded the configuration")
	r.queue.Send(message)
	r.awaitEmptyQueue()
	r.wantWebhooks("first")
}

func TestRunThatOnlyWaitsHoldsUpNoReloadAndGoesOnAfterIt(t *testing.T) {
	reload := func(r *rig, h *lab.Handler) {
		r.rewrite(h, h.Options.Config+"\n# edited\n")
		r.awaitLog(h, "reloaded the configuration")
	}
	t.Run("for its remover", func(t *testing.T) {
		r := newAssisting(t, "1ms", "1h")
		h := r.lead()
		lab.Check(t, r.Mark(t.Context(), lab.Karpenter, r.node, true))
		r.awaitStep(r.machine, "drain.assist")
		reload(r.rig, h)
		r.drain()
		r.awaitOutcome(r.machine, engine.NodeRemoval, engine.Success)
	})
	t.Run("for a budget", func(t *testing.T) {
		r := newAssisting(t, "1ms", "1h")
		budget := r.Budget("db")
		h := r.lead()
		drained := make(chan error, 1)
		go func() { drained <- r.Remove(t.Context(), lab.KubectlDrain, r.Client, r.node) }()
		r.awaitStep(r.machine, "drain.assist")
		reload(r.rig, h)
		r.Allow(budget, 1)
		lab.Check(t, <-drained)
		r.awaitOutcome(r.machine, engine.NodeRemoval, engine.Success)
	})
	t.Run("in a wait step", func(t *testing.T) {
		r := newRig(t, time.Hour)
		h := r.leader(lab.HandlerOptions{Config: r.config(`
pipelines: [{name: gated, events: [rebalance-recommendation], steps: [{uses: wait, with: {until: "'go' in node.labels"}}]}]`)})
		m := r.machine(fleet{})
		r.queue.Send(standin.Rebalance(m.id))
		r.awaitStep(m, "wait")
		reload(r, h)
		r.EditNode(m.node, func(node *corev1.Node) { node.Labels["go"] = "" })
		r.awaitOutcome(m, engine.RebalanceRecommendation, engine.Success)
	})
}

func TestReloadWaitsForAPodThatIsBeingPrepared(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	h := r.lead()
	r.kubectl("cordon", r.node)
	r.wantHeld()
	lab.Eventually(t, "the pod's step to begin", func() bool {
		runs := r.runs(r.machine)
		return len(runs) > 0 && len(runs[0].Progress.Pods) > 0
	})
	h.Signal(syscall.SIGHUP)
	r.awaitLog(h, "waits for runs to finish")
}
