package controller_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// order watches a controller's requests, so that nothing depends on when a test happens to look.
type order struct {
	*lab.Proxy
	labelled, evicted atomic.Bool
}

// watchOrder calls evicting before each eviction reaches the API server.
func (r *rig) watchOrder(evicting func()) *order {
	o := &order{Proxy: r.Proxy()}
	o.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		switch {
		case request.Method == http.MethodPatch && strings.Contains(peek(request), corev1.LabelNodeExcludeBalancers):
			o.labelled.Store(true)
		case strings.HasSuffix(request.URL.Path, "/eviction"):
			o.evicted.Store(true)
			evicting()
		}
		return false
	})
	return o
}

func TestSpotNoticeLabelsThenDeregistersEveryPortThenEvicts(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{pods: 2})
	// The connections would outlast the notice.
	web := r.cloud.AddBalancer(standin.BalancerOptions{Name: "web", Delay: 5 * time.Minute})
	classic := r.cloud.AddBalancer(standin.BalancerOptions{Name: "old", Classic: true, Delay: 5 * time.Minute})
	web.Register(m.id, 80, 8080)
	web.Register("i-0e0e0e0e0e0e0e0e0")
	classic.Register(m.id)
	serving := func() int {
		targets := slices.Concat(web.Targets(""), classic.Targets(""))
		return len(slices.DeleteFunc(targets, func(target standin.Target) bool { return target.State == "draining" }))
	}
	seen := r.watchOrder(func() {
		if count := serving(); count != 1 {
			t.Errorf("a pod is evicted with %d targets serving, want only the other instance's", count)
		}
	})
	r.cloud.OnCall(func(call standin.Call) {
		if strings.HasPrefix(call.Action, "Deregister") && !seen.labelled.Load() {
			t.Errorf("%s came before the label", call.Action)
		}
	})
	r.leader(lab.HandlerOptions{Config: r.example("spot-deregister"), Kubeconfig: seen.Kubeconfig})

	r.queue.Send(standin.Spot(m.id, "stop"))
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	if !seen.evicted.Load() {
		t.Error("no pod was evicted")
	}

	lab.Check(t, r.Kubelet.RebootNode(t.Context(), m.node))
	lab.Eventually(t, "every target to serve again", func() bool { return serving() == 4 })
	r.AwaitCordon(m.node, false)
	if _, excluded := r.GetNode(m.node).Labels[corev1.LabelNodeExcludeBalancers]; excluded {
		t.Error("the node is still excluded from load balancers")
	}
}

func TestScaleInWaitsForConnectionsAndRemovesATargetThatReturns(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	web := r.cloud.AddBalancer(standin.BalancerOptions{Name: "web", Delay: 2 * time.Second})
	web.Register(m.id, 80, 8080)
	var returned atomic.Bool
	r.cloud.OnCall(func(call standin.Call) {
		if call.Action == "DeregisterTargets" && !returned.Swap(true) {
			web.Register(m.id, 80)
		}
	})
	seen := r.watchOrder(func() {
		if left := web.Targets(m.id); len(left) > 0 {
			t.Errorf("a pod is evicted while connections may reach %v", left)
		}
	})
	r.leader(lab.HandlerOptions{Config: r.example("spot-deregister"), Kubeconfig: seen.Kubeconfig})

	r.cloud.Terminate(m.id)
	r.awaitCompleted(m)
}

func TestLoadBalancersThatDoNotAnswerDoNotKeepPodsOnASpotNode(t *testing.T) {
	r := newRig(t, time.Hour)
	m := r.machine(fleet{})
	r.cloud.Fail(standin.Fault{Action: "elbv2", Hang: true})
	r.leader(lab.HandlerOptions{Config: r.example("spot-deregister")})

	r.queue.Send(standin.Spot(m.id, "terminate"))
	r.awaitOutcome(m, engine.SpotInterruption, engine.Success)
	r.AwaitGone(m.pods...)
}

func TestTwentyNodesLeaveFiveHundredTargetGroupsWithoutThrottling(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings string
		// reads is what one shared scan may cost. Twenty scans would be 10,000.
		reads int
	}{
		"whole account": {"{wait: false}", 750},
		"by tag":        {"{wait: false, tags: {cluster: prod}}", 150},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, time.Hour)
			machines := r.machines(fleet{count: 20})
			var ours []*standin.Balancer
			for i := range 500 {
				options := standin.BalancerOptions{Name: fmt.Sprint("group", i)}
				if i%100 != 99 {
					r.cloud.AddBalancer(options).Register("i-0e0e0e0e0e0e0e0e0")
					continue
				}
				options.Tags = map[string]string{"cluster": "prod"}
				group := r.cloud.AddBalancer(options)
				for _, m := range machines {
					group.Register(m.id)
				}
				ours = append(ours, group)
			}
			r.leader(lab.HandlerOptions{Config: r.config(`
pipelines:
  - name: scale-in
    events: [lifecycle-terminate]
    steps: [{uses: cordon}, {uses: elb.deregister, with: ` + c.settings + `}, {uses: drain}, {uses: lifecycle.complete}]
`)})

			for _, m := range machines {
				r.cloud.Terminate(m.id)
			}
			// Waits are bounded, and at the account's rate a whole scan takes a minute.
			lab.Eventually(t, "the first deregistration", func() bool { return r.cloud.Count("DeregisterTargets") > 0 })
			for _, m := range machines {
				r.awaitCompleted(m)
			}
			for _, group := range ours {
				if left := group.Targets(""); len(left) > 0 {
					t.Errorf("%s still has %v", group.Name, left)
				}
			}
			reads, removals, throttled := r.cloud.Count("DescribeTargetHealth"), r.cloud.Count("DeregisterTargets"), r.cloud.Count("ThrottlingException")
			t.Logf("%d reads, %d removals, %d throttled", reads, removals, throttled)
			if reads > c.reads || removals >= len(machines)*len(ours) || throttled > 0 {
				t.Error("the nodes did not share their calls")
			}
		})
	}
}
