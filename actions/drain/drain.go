// Package drain is the action that gets pods off a node: in waves, within
// their disruption budgets for as long as there is time, and signalled before
// the machine goes when there is not. It also has drain.assist. The work of both is done under internal/drain.
package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/drain/cluster"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/surge"
)

// New returns the drain action.
func New(d *deps.Deps) *engine.Action { return actions{d, cluster.NewShared()}.drain() }

// WithAssist returns drain, drain.assist, and the part of that which the eviction webhook asks. They share their watches and their limits.
func WithAssist(d *deps.Deps) (drain, assist *engine.Action, holder *Holder) {
	a := actions{d, cluster.NewShared()}
	assist = a.assist()
	return a.drain(), assist, newHolder(a, assist)
}

// preparing is what it takes to follow a node's pods, and to take them out of service.
var preparing = slices.Concat(surging(), cluster.DirectRoutePermissions, []engine.Permission{
	kube.Allow("pods", "get", "list", "watch"),
	kube.Allow("pods/eviction", "create"),
	kube.Allow("pods/status", "patch"),
	kube.Allow("poddisruptionbudgets.policy", "get", "list", "watch"),
	kube.Allow("poddisruptionbudgets.policy/status", "patch"),
	kube.Allow("services", "get", "list", "watch"),
	kube.Allow("endpointslices.discovery.k8s.io", "list", "watch"),
	kube.Allow("mutatingwebhookconfigurations.admissionregistration.k8s.io", "list"),
	kube.Allow("apiservices.apiregistration.k8s.io", "list"),
})

func surging() []engine.Permission {
	permissions := slices.Clone(surge.Permissions)
	for i := range permissions {
		permissions[i].If = "surge!=false"
	}
	return permissions
}

var deletesToSurge = engine.Permission{
	API: "Kubernetes", Resource: "pods", Verbs: []string{"delete"}, If: "surge!=false",
	Why: "OwnerReferencesPermissionEnforcement requires it for changing a pod's owner.",
}

// actions is what both are made of.
type actions struct {
	deps   *deps.Deps
	shared *cluster.Shared
}

func (a actions) drain() *engine.Action {
	return engine.Define(engine.Definition[policy.Settings, result.Outputs]{
		Name:    "drain",
		Summary: "Evicts the node's pods in waves and waits until they are gone.",
		Doc: "Workloads leave first and system pods last, so that DNS outlasts its users. The pods of mutating webhooks and aggregated APIs outlast the others too. " +
			"DaemonSet and mirror pods stay unless a wave asks for them, and lastcall's own pod always stays.\n\n" +
			"A pod behind a Service is taken out of it before its SIGTERM where that helps, and a Service's last ready pod waits for a replacement, which the drain starts if none is on its way. " +
			"The node leaves its load balancers, if another can take its traffic.\n\n" +
			"A pod's own steps come first: those under `eachPod`, and the handover that its annotation asks for. They delay that pod alone, and their failure does not keep it.\n\n" +
			"Grace periods are cut to fit a hard deadline. A pod that is blocked by a disruption budget or an annotation " +
			"is deleted at the last moment that leaves it its grace period, if `force` allows. Pods left behind fail the step.\n\n" +
			"Each pod ends with one of these fates:\n\n" +
			"- `evicted`: it was evicted, and is gone.\n" +
			"- `forced`: it was stopped in spite of a blocker, and is gone.\n" +
			"- `completed`: it finished by itself.\n" +
			"- `deleted`: something else deleted it, or its node's shutdown stopped it.\n" +
			"- `requested`: it was asked to leave and not waited for, since its node is dead or it stays Terminating.\n" +
			"- `stopping`: it was signalled, but was not gone in time. The output `left` counts it.\n" +
			"- `left`: it was never signalled.\n" +
			"- `skipped`: it stays on purpose.\n" +
			"- `returned`: its controller keeps putting it back on the node, so it stays. The output `skipped` counts it.",
		Traits: engine.NeedsNode | engine.Drains | engine.SeldomUndone,
		Permissions: slices.Concat(preparing, []engine.Permission{
			{API: "Kubernetes", Resource: "pods", Verbs: []string{"delete"}, If: "force!=never"},
			{API: "Kubernetes", Resource: "pods", Verbs: []string{"delete"}, If: "forceUnreadyAfter"},
		}),
		Validate: func(s policy.Settings) error {
			_, err := s.Compile()
			return err
		},
		Run: func(ctx context.Context, call *engine.Call, s policy.Settings) (result.Outputs, error) {
			job, err := a.drainJob(call, s)
			if err != nil {
				return result.Outputs{}, err
			}
			out, err := job.Drain(ctx)
			if err != nil {
				return out, err
			}
			return out, awaitTakeover(ctx, a.deps, call)
		},
		Plan: func(ctx context.Context, call *engine.Call, s policy.Settings) (engine.Plan, error) {
			job, err := a.drainJob(call, s)
			if err != nil {
				return engine.Plan{}, err
			}
			return planDrain(ctx, job)
		},
		Needs: func(ctx context.Context, call *engine.Call, s policy.Settings) time.Duration {
			job, err := a.drainJob(call, s)
			if err != nil {
				return 0
			}
			return needs(ctx, job)
		},
		Ahead: func(ctx context.Context, call *engine.Call, s policy.Settings) {
			if job, err := a.drainJob(call, s); err == nil {
				job.WarnAhead(ctx)
			}
		},
		Undo: func(ctx context.Context, call *engine.Call, s policy.Settings) error {
			job, err := a.drainJob(call, s)
			if err != nil {
				return err
			}
			return job.Undo(ctx)
		},
	})
}

func (a actions) drainJob(call *engine.Call, s policy.Settings) (cluster.Job, error) {
	return a.job(call, s.Compile, func(pod *corev1.Pod) bool { return placement.Own(a.deps, pod) })
}

func (a actions) job(call *engine.Call, compile func() (*policy.Rules, error), own func(*corev1.Pod) bool) (cluster.Job, error) {
	if call.Node.Name == "" {
		// An empty name would select every pod that is not scheduled yet.
		return cluster.Job{}, engine.Permanent(errors.New("the instance has no Node to drain"))
	}
	rules, err := compile()
	rules.PipelineSteps = call.EachPod
	rules.Own = own
	return cluster.Job{Shared: a.shared, Deps: a.deps, Call: call, Rules: rules}, engine.Permanent(err)
}
