package drain

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/backlog"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/hold"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// mostWaiting bounds the evictions that wait for their pod to settle, as each has a seat in the API server.
const mostWaiting = 32

// Holder is the part of drain.assist that the eviction webhook asks. It gathers what [hold.Eviction] decides by, and carries out the answer.
type Holder struct {
	actions
	action   *engine.Action
	services *cluster.ServiceCache
	waiting  chan struct{}
	backlog  backlog.Backlog
}

func newHolder(a actions, assist *engine.Action) *Holder {
	return &Holder{actions: a, action: assist, services: &cluster.ServiceCache{Shared: a.shared, Deps: a.deps}, waiting: make(chan struct{}, mostWaiting)}
}

// Assists is false for the pods that a removal does not wait for, such as a DaemonSet's.
func (h *Holder) Assists(pod *corev1.Pod) bool { return !h.ofLastcall(pod) && !policy.BoundToNode(pod) }

// Backlog has the evictions that wait their turn.
func (h *Holder) Backlog() *backlog.Backlog { return &h.backlog }

// Hold notes that a pod's eviction was asked for, and says why it has to wait, or returns "" if it may go ahead.
func (h *Holder) Hold(ctx context.Context, pod *corev1.Pod, node *corev1.Node, run *engine.RunRecord, pipeline *engine.Pipeline) (string, error) {
	scope := pipeline.Scope(run, record.NodeOf(node))
	step, err := pipeline.NextStep(run, scope, h.action.Name)
	if step == nil || !h.Assists(pod) {
		return "", err
	}
	job, err := h.jobOf(step.Step, scope)
	if err != nil || job.Node().State != policy.NodeAlive {
		return "", err
	}
	name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
	eviction := hold.Eviction{
		Pod: pod, Now: time.Now().UTC().Truncate(time.Millisecond), Node: node.Name, Run: run.ID, Rules: job.Rules, Behind: step.Behind,
		Events: h.deps.Editor.LiveEvents(node), OwnCordon: h.deps.Editor.OwnsCordon(node), PutOff: h.backlog.PutOffSince(name).UTC().Truncate(time.Millisecond),
	}
	_ = json.Unmarshal(step.State, &eviction.State) // most steps remember nothing
	needsPreparing := eviction.DependsOnNeeds() && h.needsPreparing(ctx, job, pod)
	answer := eviction.Answer(needsPreparing)
	// Under lastcall's own cordon the step has to see every request.
	if answer.First && answer.Refusal != "" && !eviction.OwnCordon && !h.backlog.Admit(name, eviction.State.Watching) {
		return backlog.Refusal, nil
	}
	refusal, err := h.carryOut(ctx, pod, answer)
	if refusal != "" {
		h.backlog.Held(name)
	}
	return refusal, err
}

func (h *Holder) jobOf(step *engine.Step, scope engine.Scope) (cluster.Job, error) {
	// Settings that depend on a step which is not done yet leave the defaults to go by.
	var rendered engine.Settings
	if step.With != nil {
		rendered, _ = step.With(scope)
	}
	var settings policy.AssistSettings
	if err := h.action.Config.Decode(rendered.JSON, &settings); err != nil {
		return cluster.Job{}, err
	}
	return h.assistJob(&engine.Call{Scope: scope, EachPod: step.EachPod}, settings)
}

func (h *Holder) needsPreparing(ctx context.Context, job cluster.Job, pod *corev1.Pod) bool {
	need := hold.NeedOf(job.Rules, pod, time.Now())
	if need != hold.DependsOnServices {
		return need == hold.Preparing
	}
	seen := h.services.ServicesOf(ctx, pod, job)
	if need = hold.NeedOfServices(job.Rules, pod, seen); need != hold.DependsOnReplacement {
		return need == hold.Preparing
	}
	awaited, _ := cluster.Awaited(ctx, h.deps.Kube, pod, seen.Last)
	return len(awaited.Awaited) > 0
}

func (h *Holder) carryOut(ctx context.Context, pod *corev1.Pod, answer hold.Answer) (refusal string, err error) {
	if answer.Marks != nil {
		if err := cluster.Annotate(ctx, h.deps.Kube, pod, answer.Marks); err != nil && answer.First {
			return "", err
		}
	}
	if !answer.AwaitSettled {
		return answer.Refusal, nil
	}
	if policy.Evictable(pod) && h.mayGo(ctx, pod) {
		return "", nil
	}
	if h.awaitSettled(ctx, pod) {
		return "", nil
	}
	return answer.Refusal, nil
}

// awaitSettled waits for a pod that is nearly ready to go. Its kubelet puts it back every
// 10 s, and a remover that tries as often could otherwise find it settling every time.
func (h *Holder) awaitSettled(ctx context.Context, pod *corev1.Pod) bool {
	select {
	case h.waiting <- struct{}{}:
		defer func() { <-h.waiting }()
	default:
		return false
	}
	pause := 200 * time.Millisecond
	if h.backlog.Crowded() {
		pause = 750 * time.Millisecond
	}
	for timeutil.Sleep(ctx, pause) {
		if h.mayGo(ctx, pod) {
			return true
		}
	}
	return false
}

// mayGo does not trust the API server's cache, since a remover's eviction is not conditional on the pod's version.
func (h *Holder) mayGo(ctx context.Context, pod *corev1.Pod) bool {
	current, err := h.deps.Kube.Pods(pod.Namespace).Get(ctx, pod.Name)
	return err == nil && (policy.Evictable(current) || !placement.Active(current))
}

// Unmark takes a run's annotations off the node's pods.
func (h *Holder) Unmark(ctx context.Context, node, run string) error {
	cached := placement.OnNode(node)
	cached.ResourceVersion = "0"
	pods, err := h.deps.Kube.Pods("").List(ctx, cached)
	for _, pod := range pods {
		if _, marked := policy.RequestOn(pod, run); marked && placement.Active(pod) {
			err = errors.Join(err, cluster.Unmark(ctx, h.deps.Kube, pod))
		}
	}
	return err
}
