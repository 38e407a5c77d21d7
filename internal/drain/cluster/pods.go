package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// followPods starts from the API server's cache, which has pods indexed by node. A consistent list may have to read every
// pod in the cluster, and in a mass reclaim that costs more than the evictions do. The cache may lag, so it serves only the first list.
func (d *drain) followPods(ctx context.Context) {
	whileCached, relist := context.WithCancel(ctx)
	d.relist = relist
	consistent := kube.Follower[corev1.Pod]{
		Strip:   d.Rules.Strip,
		Replace: func(all []*corev1.Pod) { d.post(ctx, machine.PodsListed{Pods: all, Current: true}) },
		Update:  func(pod *corev1.Pod) { d.post(ctx, machine.PodChanged{Pod: pod}) },
		Delete:  func(pod *corev1.Pod) { d.post(ctx, machine.PodRemoved{Pod: pod}) },
		Health:  func(err error) { d.inbox.post(func() { d.watchFailed(ctx, err) }) },
	}
	cached, listed := consistent, false
	var endTurn func()
	cached.Replace = func(all []*corev1.Pod) {
		endTurn()
		if listed {
			relist()
			return
		}
		listed = true
		d.post(ctx, machine.PodsListed{Pods: all})
	}
	onNode := placement.OnNode(d.Call.Node.Name)
	d.workers.Go(func() {
		endTurn = d.Gates.Lists.Wait(ctx, policy.TimeUp(d.Call.Deadlines()))
		defer endTurn()
		follow(whileCached, d.Gates.Evictions, d.Deps.Kube.Pods(""), fromCache(onNode), cached)
		follow(ctx, d.Gates.Evictions, d.Deps.Kube.Pods(""), onNode, consistent)
	})
}

func (d *drain) watchFailed(ctx context.Context, err error) {
	if err != nil && d.machine.Result().WatchError == nil {
		d.Call.Log.Warn("Cannot follow the node's pods; trying again", "error", err)
	}
	d.handle(ctx, machine.WatchFailed{Err: err})
}
