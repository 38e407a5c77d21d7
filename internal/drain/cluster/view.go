package cluster

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/gate"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// view is the [machine.View] of the shared watches that one drain has joined.
type view struct {
	call       *engine.Call
	evictions  *gate.Gate
	budgets    subscriptions[*budgetWatch]
	services   subscriptions[*serviceWatch]
	extensions subscriptions[*extensionWatch]
	balancers  subscriptions[*balancerWatch]
}

func (s *Shared) newView(client *kube.Client, call *engine.Call, listener *inbox) view {
	return view{
		call: call, evictions: s.Gates.Evictions,
		budgets:    s.budgets.subscribe(client, s.Gates.Evictions, listener),
		services:   s.services.subscribe(client, s.Gates.Evictions, listener),
		extensions: s.extensions.subscribe(client, s.Gates.Evictions, listener),
		balancers:  s.balancers.subscribe(client, s.Gates.Evictions, listener),
	}
}

func (v view) close() {
	v.budgets.close()
	v.services.close()
	v.extensions.close()
	v.balancers.close()
}

func (v view) Services(pod *corev1.Pod, since, now time.Time) machine.Services {
	if w := v.services.joined[pod.Namespace]; w != nil {
		return w.servicesOf(pod, since, now)
	}
	return machine.Services{}
}

func (v view) Down(service types.NamespacedName, except func(services.Endpoint) bool) bool {
	w := v.services.joined[service.Namespace]
	return w != nil && w.down(service.Name, except)
}

func (v view) Budgets(pod *corev1.Pod) (budgets.Advice, machine.List) {
	if w := v.budgets.joined[pod.Namespace]; w != nil {
		return w.advise(pod)
	}
	return budgets.Advice{}, machine.List{}
}

func (v view) Extensions() (services.Extensions, machine.List) {
	if w := v.extensions.joined[""]; w != nil {
		return w.current()
	}
	return services.Extensions{}, machine.List{}
}

func (v view) Balancers() (services.Balancers, machine.List) {
	if w := v.balancers.joined[""]; w != nil {
		return w.current()
	}
	return services.Balancers{}, machine.List{}
}

func (v view) Warning() policy.Warning { return policy.WarningOf(v.call.Current().Event) }

func (v view) EvictionsHang(pod *corev1.Pod) bool { return v.evictions.Stuck(quotasOf(pod)...) }

func (v view) QueueFits(after time.Time, turns int, margin time.Duration) bool {
	return v.evictions.Fits(after, turns, margin)
}
