// Package capacity has the capacity.wait action, which makes an autoscaler add
// room for a node's pods before they are evicted.
package capacity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/await"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

type config struct {
	await.Bound
	placement.Filter
	Namespace     string `json:"namespace" doc:"Where the placeholders are made. By default it is lastcall's own namespace."`
	PriorityClass string `json:"priorityClass" default:"lastcall-placeholder" doc:"The placeholders' PriorityClass. Its value should be below that of every workload, but not below -10, where Cluster Autoscaler stops adding nodes. If it does not exist, they have the cluster's default priority."`
	Image         string `json:"image" default:"registry.k8s.io/pause:3.10" doc:"The placeholders' image. They only have to be scheduled, so the step works even if it cannot be pulled."`
}

func (c config) validate() error {
	faults := []error{c.Bound.Validate(), c.Filter.Validate()}
	if c.Namespace != "" && len(validation.IsDNS1123Label(c.Namespace)) > 0 {
		faults = append(faults, engine.Invalid("namespace", "%q is not the name of a namespace", c.Namespace))
	}
	if c.PriorityClass != "" && len(validation.IsDNS1123Subdomain(c.PriorityClass)) > 0 {
		faults = append(faults, engine.Invalid("priorityClass", "%q is not the name of a PriorityClass", c.PriorityClass))
	}
	return errors.Join(faults...)
}

func (c config) namespace(d *deps.Deps) string { return cmp.Or(c.Namespace, d.PodNamespace, "default") }

type outputs struct {
	Found   bool `json:"found" doc:"Whether there was room for every pod."`
	Pods    int  `json:"pods" doc:"How many pods needed room."`
	Missing int  `json:"missing" doc:"How many of them had none when the wait ended."`
}

// New returns the capacity.wait action.
func New(d *deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[config, outputs]{
		Name:    "capacity.wait",
		Summary: "Waits until there is room for the node's pods on Ready nodes that are not leaving.",
		Doc: "Put it before `drain`. Autoscalers add nodes only for pending pods, so it makes a placeholder pod for each pod that will move, " +
			"with the same requests and placement rules. Once all are scheduled it removes them, and the evicted pods take their place.",
		Traits: engine.NeedsNode | engine.Waits,
		Permissions: []engine.Permission{
			kube.Allow("pods", "list"),
			kube.Allow("persistentvolumeclaims", "get"),
			{API: "Kubernetes", Resource: "pods", Verbs: []string{"create", "delete", "list", "watch"}, NamespaceFrom: "namespace"},
		},
		Validate: config.validate,
		Run: func(ctx context.Context, call *engine.Call, c config) (outputs, error) {
			return (&search{deps: d, call: call, config: c}).run(ctx)
		},
		Undo: func(ctx context.Context, call *engine.Call, c config) error {
			return remove(ctx, d.Kube.Pods(c.namespace(d)), marks(call).String(), everyPod)
		},
		Plan: func(ctx context.Context, call *engine.Call, c config) (engine.Plan, error) {
			plan, err := (&search{deps: d, call: call, config: c}).plan(ctx)
			plan.Outputs, _ = json.Marshal(outputs{Found: true, Pods: len(plan.Details)}) // it holds nothing that could fail
			return plan, err
		},
		Warm: func(ctx context.Context, c config) { sweep(ctx, d, c) },
	})
}

func (s *search) plan(ctx context.Context) (engine.Plan, error) {
	if err := s.survey(ctx); err != nil || len(s.needs) == 0 {
		return engine.Plan{Summary: "no pod needs room elsewhere"}, err
	}
	plan := engine.Plan{Summary: fmt.Sprintf("make placeholders in %s, and wait up to %s for them to be scheduled", s.config.namespace(s.deps), s.config.MaxWait)}
	for _, n := range s.needs {
		requests := n.placeholder.Spec.Containers[0].Resources.Requests
		plan.Details = append(plan.Details, fmt.Sprintf("%s: cpu %s, memory %s", n.pod, requests.Cpu(), requests.Memory()))
	}
	return plan, nil
}
