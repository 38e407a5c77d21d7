package cluster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// request makes the calls of a [machine.Request], outside the drain's goroutine.
type request struct {
	machine.Request
	client *kube.Client
	call   *engine.Call
	// budget is nil unless exactly one covers a pod that is taken out or put back.
	budget *reservation
	// writing is set once a TakeOut is past its dry run.
	writing atomic.Bool
}

// unanswered is the reply to a request that is taking too long.
func (r *request) unanswered() machine.Reply {
	if r.writing.Load() || r.Op == machine.Surge {
		return r.readWrite(machine.ErrNoAnswer)
	}
	return r.read(machine.ErrNoAnswer)
}

func (r *request) read(err error) machine.Reply { return readReply(r.Pod.Namespace, err) }

func (r *request) readWrite(err error) machine.Reply {
	reply := failedWrite(r.Pod.Namespace, err)
	reply.MayHaveDebited = reply.Unsure && r.budget != nil
	return reply
}

func (r *request) perform(ctx context.Context) (reply machine.Reply) {
	awaited, unknown := Awaited(ctx, r.client, r.Pod, r.LastOf)
	if len(awaited.Awaited) > 0 {
		return awaited
	}
	// An outage is certain harm, so the pod serves on until the API server can say whether that is of any use.
	if unknown != nil && r.MayAskAgain && r.read(unknown).Unsure {
		return machine.Reply{Awaited: r.LastOf, Uncreated: true}
	}
	switch r.Op {
	case machine.Surge:
		reply = r.surge(ctx)
	case machine.TakeOut:
		reply = r.takeOut(ctx)
	case machine.PutBack:
		reply = r.read(r.putBack(ctx))
		if r.Unmark {
			reply.Warning = Unmark(ctx, r.client, r.Pod)
		}
	case machine.MarkEvictable:
		reply = r.read(r.markEvictable(ctx))
	case machine.Evict:
		reply = r.read(r.evict(ctx))
	}
	reply.Warning = errors.Join(unknown, reply.Warning)
	return reply
}

func (r *request) evict(ctx context.Context) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(r.Pod.UID))}
	if r.Grace != policy.OwnGrace(r.Pod) {
		options.GracePeriodSeconds = new(int64(r.Grace / time.Second))
	}
	if r.Unchanged {
		options.Preconditions.ResourceVersion = &r.Pod.ResourceVersion
	}
	if r.Force {
		markDisrupted(ctx, r.client, r.Pod, options.Preconditions)
		return r.client.Pods(r.Pod.Namespace).Delete(ctx, r.Pod.Name, options)
	}
	return r.client.EvictOwn(ctx, r.Pod.Namespace, r.Pod.Name, options)
}

func (r *request) tryEviction(ctx context.Context) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(r.Pod.UID)), DryRun: []string{metav1.DryRunAll}}
	return r.client.EvictOwn(ctx, r.Pod.Namespace, r.Pod.Name, options)
}

// markEvictable tries the eviction of a pod that is out of service first, since it would not hear that the remover's is refused.
func (r *request) markEvictable(ctx context.Context) error {
	if policy.TakenOut(r.Pod) {
		if err := r.tryEviction(ctx); err != nil {
			return err
		}
	}
	return Annotate(ctx, r.client, r.Pod, map[string]*string{policy.EvictableAnnotation: new(policy.ReadinessOf(r.Pod).String())})
}

// takeOut makes the pod unready, once it is sure that the pod can then be evicted.
func (r *request) takeOut(ctx context.Context) machine.Reply {
	checks := !r.Force && !r.checkedAlready()
	if checks {
		reply := r.read(r.tryEviction(ctx))
		// The pod's own earlier debit may be what has closed the budget.
		ownDebit := reply.Blocker.Kind == result.ByBudget && r.budget != nil && !r.budget.debited.IsZero()
		if !reply.Accepted && !ownDebit {
			return r.showWebhooks(ctx, reply)
		}
	}
	r.writing.Store(true)
	debits := checks && r.budget != nil
	if debits {
		if reply := r.debit(ctx); !reply.Accepted {
			return reply
		}
	}
	reply := r.readWrite(setReady(ctx, r.client, r.Pod, false))
	if refused := !reply.Accepted && !reply.Unsure; debits && refused {
		reply.Warning = errors.Join(reply.Warning, r.budget.release(ctx))
	}
	return reply
}

// checkedAlready reports whether an earlier TakeOut's dry run and debit still stand.
func (r *request) checkedAlready() bool {
	if r.budget == nil {
		return r.Again
	}
	return time.Since(r.budget.debited) <= renewAfter
}

func (r *request) debit(ctx context.Context) machine.Reply {
	err := r.budget.reserve(ctx)
	if errors.Is(err, errBudgetClosed) {
		return machine.Reply{Blocker: result.Blocker{Kind: result.ByBudget, Text: "budget " + r.Pod.Namespace + "/" + r.budget.budget}}
	}
	reply := r.readWrite(err)
	reply.OfBudget = true
	return reply
}

// showWebhooks follows a dry run that a budget refused with a real eviction. Admission comes before the budget, and a
// webhook such as KubeVirt's starts to move the pod's work only at a real one. A remover sends its own.
func (r *request) showWebhooks(ctx context.Context, refusal machine.Reply) machine.Reply {
	if refusal.Blocker.Kind != result.ByBudget || r.Then != machine.Evict {
		return refusal
	}
	// No pod has this version. If the budget has opened just now, the pod is debited from it, and still gets to settle.
	unmet := &metav1.Preconditions{UID: &r.Pod.UID, ResourceVersion: new("1")}
	reply := r.read(r.client.EvictOwn(ctx, r.Pod.Namespace, r.Pod.Name, metav1.DeleteOptions{Preconditions: unmet}))
	if reply.Denied {
		return reply
	}
	refusal.MayHaveDebited = reply.Stale || reply.Unsure
	return refusal
}

// putBack reads the pod afresh, since it must not call ready what the kubelet has since found unready.
func (r *request) putBack(ctx context.Context) error {
	pod, err := r.client.Pods(r.Pod.Namespace).Get(ctx, r.Pod.Name)
	switch {
	case err != nil:
	case pod.UID != r.Pod.UID || pod.DeletionTimestamp != nil:
		return nil
	case slices.ContainsFunc(pod.Status.Conditions, policy.SetByDrain):
		err = setReady(ctx, r.client, pod, true)
	}
	return errors.Join(err, r.budget.release(ctx))
}
