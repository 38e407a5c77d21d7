package machine

import (
	"encoding/json"
	"runtime"
	"testing"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
)

const pin, handover = "karpenter.sh/do-not-disrupt", policy.HandoverAnnotation

type (
	pods = []*corev1.Pod
	do   = []action
)

var behindService = map[string][]string{"web": {"elsewhere", "web"}}

func byRemover(r *policy.Rules) { r.Evictor = policy.Remover }

func asks(since, last time.Duration) action {
	return event(EvictionRequested{UID: "web", Since: start.Add(since), Last: start.Add(last), Until: start.Add(since + 90*sec)})
}

// scripts make, between them, each move in the diagram of docs/architecture.md.
var scripts = map[string]script{
	"a pod behind no Service is evicted at once": {pods: pods{readyPod("web")}, lines: []line{
		{want: "evict with 30s web"},
		{at: sec, do: do{accept("web"), showDeleted("web")}, wake: 91 * sec},
		{at: 2 * sec, do: do{showGone("web")}, want: "web is evicted", waits: "1 of 1 pod gone"},
	}},
	"a pod settles from when the slices drop it": {pods: pods{readyPod("web")}, services: behindService, lines: []line{
		{want: "take out web"},
		{at: sec, do: do{accept("web")}, waits: "default/web is settling", wake: 9 * sec},
		{at: 2 * sec, do: do{showReady("web", false)}, wake: 5 * sec},
		{at: 5 * sec, want: "evict with 30s web"},
		{at: 6 * sec, do: do{accept("web"), showDeleted("web")}},
	}},
	"settling starts over when the kubelet puts the pod back": {pods: pods{readyPod("web")}, services: behindService, lines: []line{
		{want: "take out web"},
		{at: sec, do: do{accept("web"), showReady("web", false)}, wake: 4 * sec},
		{at: 2 * sec, do: do{showReady("web", true)}, want: "take out web"},
		{at: 3 * sec, do: do{accept("web"), showReady("web", false)}, wake: 6 * sec},
	}},
	"a settling pod that its Service needs again is put back": {pods: pods{readyPod("web")}, services: behindService, lines: []line{
		{want: "take out web"},
		{at: sec, do: do{accept("web"), showReady("web", false)}},
		{at: 2 * sec, do: do{func(p *player) { p.index.Remove("web", "elsewhere") }}, want: "put back web"},
		{at: 3 * sec, do: do{accept("web"), showReady("web", true)}, wake: 5 * sec},
	}},
	"a Service's last pod serves until its replacement is proven": {pods: pods{readyPod("web")}, services: map[string][]string{"web": {"web"}}, lines: []line{
		{want: "unless web gets a replacement, evict with 30s web"},
		{at: sec, do: do{reply("web", Reply{Awaited: []string{"web"}})}, waits: "default/web keeps serving"},
		{at: 2 * sec, wake: 110 * sec},
		{at: 20 * sec, do: do{endpointComes("new")}, wake: 21 * sec},
		{at: 21 * sec, want: "take out web"},
	}},
	"a Service's last pod leaves with ten seconds to go": {pods: pods{readyPod("web")}, services: map[string][]string{"web": {"web"}}, lines: []line{
		{want: "unless web gets a replacement, evict with 30s web"},
		{at: sec, do: do{reply("web", Reply{Awaited: []string{"web"}})}},
		{at: 110 * sec, want: "evict with 8s web"},
		{at: 111 * sec, do: do{accept("web"), showDeleted("web")}, want: "default/web is down"},
	}},
	"a lone pod gets a replacement, and makes sure that it exists": {pods: pods{ofReplicaSet(readyPod("web"))}, services: map[string][]string{"web": {"web"}}, lines: []line{
		{want: "unless web gets a replacement, surge web"},
		{at: sec, do: do{accept("web")}, waits: "default/web keeps serving"},
		{at: 2 * sec, wake: 3 * sec},
		{at: 3 * sec, want: "unless web gets a replacement, evict with 30s web"},
		{at: 4 * sec, do: do{reply("web", Reply{Awaited: []string{"web"}})}},
		{at: 5 * sec, wake: 110 * sec},
	}},
	"a node's last pod of a Local Service serves until the balancers have had their time": {pods: pods{readyPod("web")}, services: behindService, lines: []line{
		{do: do{balanceLocally}, want: "label the node", waits: "default/web keeps serving until the load balancers"},
		{at: sec, do: do{event(BalancersAnswered{Left: true, Labelled: true})}, wake: 31 * sec},
		{at: 31 * sec, want: "evict with 30s web"},
	}},
	"a hook does not spare such a pod the wait for its replacement's node to pass the health checks": {
		pods: pods{sleeping(readyPod("web"))}, services: map[string][]string{"web": {"web"}},
		lines: []line{
			{do: do{balanceLocally, func(p *player) { p.index.Remove("web", "elsewhere") }}, want: "unless web gets a replacement, evict with 1m0s web"},
			{at: sec, do: do{reply("web", Reply{Awaited: []string{"web"}})}},
			{at: 9 * sec, do: do{replacementOnOtherNode}},
			{at: 10 * sec, waits: "default/web keeps serving until the load balancers"},
			{at: 38 * sec, wake: 39 * sec},
			{at: 39 * sec, want: "label the node; evict with 1m0s web"},
		},
	},
	"but that wait leaves its hook and its server their time": {
		pods: pods{sleeping(readyPod("web"))}, services: map[string][]string{"web": {"web"}},
		lines: []line{
			{do: do{balanceLocally, func(p *player) { p.index.Remove("web", "elsewhere") }}, want: "unless web gets a replacement, evict with 1m0s web"},
			{at: sec, do: do{reply("web", Reply{Awaited: []string{"web"}})}},
			{at: 69 * sec, do: do{replacementOnOtherNode}},
			{at: 70 * sec},
			{at: 72 * sec, wake: 78 * sec},
			{at: 78 * sec, want: "evict with 39s web"},
		},
	},
	"a last pod whose budget opens gives the slices a moment to show why": {
		rules: func(r *policy.Rules) { r.KeepServing = 5 * sec }, pods: pods{readyPod("web")}, services: map[string][]string{"web": {"web"}},
		lines: []line{
			{want: "unless web gets a replacement, evict with 30s web"},
			{at: sec, do: do{reply("web", Reply{Awaited: []string{"web"}})}},
			{at: 6 * sec, want: "evict with 30s web"},
			{at: 7 * sec, do: do{refuse("web")}},
			{at: 10 * sec, do: do{func(p *player) { p.budgetOpen = true }}, wake: 11 * sec},
			{at: 10*sec + sec/2, do: do{endpointComes("new")}, wake: 11*sec + sec/2},
			{at: 11*sec + sec/2, want: "take out web"},
		},
	},
	"a blocked pod tries again when its budget opens, and is forced in the end": {pods: pods{readyPod("web")}, lines: []line{
		{want: "evict with 30s web"},
		{at: sec, do: do{refuse("web")}, waits: "default/web blocked by budget default/web", wake: 21 * sec},
		{at: 5 * sec, do: do{func(p *player) { p.budgetOpen = true }}, want: "evict with 30s web"},
		{at: 50 * sec, do: do{func(p *player) { p.budgetOpen = false }, refuse("web")}, wake: 87 * sec},
		{at: 87 * sec, want: "force: evict with 30s web"},
		{at: 88 * sec, do: do{accept("web"), showGone("web")}, want: "web is forced"},
	}},
	"an annotation holds a pod that no deadline may force": {
		rules: func(r *policy.Rules) { r.Force = "never" }, pods: pods{readyPod("web", pin, "true")},
		lines: []line{
			{waits: "blocked by annotation " + pin},
			{at: 10 * sec, do: do{edit("web", func(p *corev1.Pod) { p.Annotations = nil })}, want: "evict with 30s web"},
		},
	},
	"a pod may complete until the last moment": {pods: pods{readyPod("job", "cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion")}, lines: []line{
		{at: sec, waits: "waiting for default/job to complete", wake: 87 * sec},
		{at: 87 * sec, want: "evict with 30s job"},
	}},
	"steps follow the deadline, and do not keep their pod past it": {pods: pods{readyPod("db", handover, "http://:80/")}, lines: []line{
		{want: "take steps for db until 1m27s", waits: "default/db waits for its steps"},
		{at: sec, do: do{event(DeadlinesMoved{engine.Deadlines{Step: start.Add(60 * sec), Hard: start.Add(60 * sec)}})}, want: "move steps of db to 27s", wake: 27 * sec},
		{at: 27 * sec, want: "stop steps of db; evict with 30s db"},
	}},
	"a pod has time to get its warning": {pods: pods{readyPod("web", policy.WarnAnnotation, "true")}, lines: []line{
		{want: "warn web"},
		{at: sec, do: do{event(Warned{})}, wake: 2 * sec},
		{at: 2 * sec, want: "evict with 30s web"},
	}},
	"a system pod waits for the workloads": {pods: pods{readyPod("web"), inKubeSystem(readyPod("dns"))}, lines: []line{
		{want: "evict with 30s web", waits: "wave system waits with 1 pod"},
		{at: sec, do: do{accept("web"), showDeleted("web")}, wake: 90 * sec},
		{at: 5 * sec, do: do{showGone("web")}, want: "web is evicted; evict with 30s dns"},
	}},
	"a system pod waits only so long for a wave that a budget holds": {
		rules: func(r *policy.Rules) { r.Force = "never" }, pods: pods{readyPod("web"), inKubeSystem(readyPod("storage"))},
		lines: []line{
			{want: "evict with 30s web"},
			{at: sec, do: do{refuse("web")}},
			{at: 21 * sec, want: "evict with 30s web"},
			{at: 22 * sec, do: do{refuse("web")}, waits: "wave system waits with 1 pod", wake: sec + budgetPatience},
			{at: 61 * sec, want: "evict with 30s storage"},
		},
	},
	"a webhook's pod outlasts the others": {pods: pods{readyPod("web"), readyPod("client")}, services: behindService, lines: []line{
		{do: do{registerWebhook}, want: "evict with 30s client", waits: "default/web serves the API server"},
		{at: 5 * sec, do: do{accept("client"), showGone("client")}, want: "client is evicted", wake: 6 * sec},
		{at: 6 * sec, want: "take out web"},
	}},
	"an eviction that leaves its pod running is sent again": {pods: pods{readyPod("web")}, lines: []line{
		{want: "evict with 30s web"},
		{at: sec, do: do{accept("web")}, wake: 3 * sec},
		{at: 3 * sec, want: "read web"},
		{at: 4 * sec, do: do{event(Confirmed{UID: "web"})}, waits: "blocked by an admission webhook", wake: 34 * sec},
		{at: 34 * sec, want: "evict with 30s web"},
	}},
	"a watch that lags costs one read, and not one for each pod": {pods: pods{readyPod("a"), readyPod("b"), readyPod("c")}, lines: []line{
		{want: "evict with 30s a; evict with 30s b; evict with 30s c"},
		{at: sec, do: do{accept("a"), accept("b"), accept("c")}, wake: 3 * sec},
		{at: 3 * sec, want: "read a"},
		{at: 4 * sec, do: do{event(Confirmed{UID: "a", Terminating: true})}, wake: 13 * sec},
		{at: 6 * sec, do: do{showDeleted("a"), showDeleted("b")}, wake: 13 * sec},
		{at: 13 * sec, want: "read c"},
	}},
	"one pod that is left running has the others read at once": {pods: pods{readyPod("a"), readyPod("b"), readyPod("c")}, lines: []line{
		{want: "evict with 30s a; evict with 30s b; evict with 30s c"},
		{at: sec, do: do{accept("a"), accept("b"), accept("c")}},
		{at: 3 * sec, want: "read a"},
		{at: 4 * sec, do: do{event(Confirmed{UID: "a"})}, want: "read b; read c"},
	}},
	"no pod waits for its read past the time to force it": {pods: pods{readyPod("a"), readyPod("b")}, lines: []line{
		{at: 82 * sec, want: "evict with 30s a; evict with 30s b"},
		{at: 83 * sec, do: do{accept("a"), accept("b")}},
		{at: 85 * sec, want: "read a", wake: 87 * sec},
		{at: 87 * sec, want: "read b"},
	}},
	"a remover gets a pod once it has settled": {rules: byRemover, pods: pods{readyPod("web")}, services: behindService, lines: []line{
		{waits: "waiting for the remover to evict 1 pod"},
		{at: 10 * sec, do: do{asks(10*sec, 10*sec)}, want: "take out web"},
		{at: 11 * sec, do: do{accept("web"), showReady("web", false)}, wake: 14 * sec},
		{at: 14 * sec, want: "mark web"},
		{at: 15 * sec, do: do{accept("web")}, waits: "waiting for the remover to evict 1 pod"},
	}},
	"a pod that the remover gives up on is put back": {rules: byRemover, pods: pods{readyPod("web", policy.SettleAnnotation, "1m")}, services: behindService, lines: []line{
		{do: do{asks(0, 0)}, want: "take out web"},
		{at: sec, do: do{accept("web"), showReady("web", false)}, wake: 30 * sec},
		{at: 30 * sec, want: "put back web"},
		{at: 31 * sec, do: do{accept("web"), showReady("web", true), asks(0, 0)}, waits: "waiting for the remover to evict 1 pod"},
	}},
}

func ofReplicaSet(pod *corev1.Pod) *corev1.Pod {
	pod.Labels = map[string]string{"pod-template-hash": "v1"}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-v1", UID: "set", Controller: new(true)}}
	return pod
}

func balanceLocally(p *player) {
	service := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal}}
	service.Namespace = "default"
	p.balancers.Add(service)
	p.index.Routing = map[string]services.Routing{"web": services.RoutingOf(service)}
	p.index.Remove("web", "elsewhere")
	p.index.Add("web", services.Endpoint{UID: "elsewhere", Name: "elsewhere", Node: "other"})
}

func replacementOnOtherNode(p *player) {
	p.index.Add("web", services.Endpoint{UID: "new", Name: "new", Node: "other", Since: p.now})
}

// sleeping has the hook that lastcall adds behind a load balancer.
func sleeping(pod *corev1.Pod) *corev1.Pod {
	pod.Annotations = map[string]string{policy.AddedHookAnnotation: "30s"}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(60))
	pod.Spec.Containers = []corev1.Container{{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 30}}}}}
	return pod
}

func inKubeSystem(pod *corev1.Pod) *corev1.Pod {
	pod.Namespace = "kube-system"
	return pod
}

func registerWebhook(p *player) {
	var webhook services.Extension
	_ = json.Unmarshal([]byte(`{"webhooks": [{"clientConfig": {"service": {"namespace": "default", "name": "web"}}}]}`), &webhook)
	p.extensions.Add(webhook)
}

func TestScripts(t *testing.T) {
	for name, s := range scripts {
		t.Run(name, func(t *testing.T) { s.play(t) })
	}
}

func TestStoppedDrainPutsItsSettlingPodBack(t *testing.T) {
	script{pods: pods{readyPod("web")}, services: behindService, lines: []line{
		{want: "take out web"},
		{at: sec, do: do{accept("web"), showReady("web", false), stop}, want: "web is left; put back web"},
	}}.play(t)
}

func TestPausedDrainStartsOnNoPod(t *testing.T) {
	script{pods: pods{readyPod("web")}, lines: []line{
		{do: do{event(Paused(true))}},
		{at: sec, do: do{event(Paused(false))}, want: "evict with 30s web"},
	}}.play(t)
}

func TestPodThatARemoverTakesBeforeItIsMarkedIsHarmed(t *testing.T) {
	showEvicted := edit("web", func(pod *corev1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Reason: policy.ByEvictionAPI})
		pod.DeletionTimestamp = &metav1.Time{Time: start.Add(time.Minute)}
	})
	marked := []line{{at: 4 * sec, want: "mark web"}, {at: 5 * sec, do: do{accept("web")}}}
	for name, c := range map[string]struct {
		before []line
		then   do
		harmed bool
	}{
		"marked":                           {marked, do{showEvicted}, false},
		"put back once it was evicted":     {marked, do{showEvicted, showReady("web", true)}, false},
		"put back before it was deleted":   {marked, do{showReady("web", true), showDeleted("web")}, true},
		"put back before it was evicted":   {marked, do{showReady("web", true), showEvicted}, true},
		"seen late by a watch that lagged": {nil, do{showEvicted}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var drain *Machine
			lines := []line{
				{do: do{asks(0, 0), func(p *player) { drain = p.Machine }}, want: "take out web"},
				{at: sec, do: do{accept("web"), showReady("web", false)}},
			}
			lines = append(append(lines, c.before...), line{at: 9 * sec, do: c.then})
			script{rules: byRemover, pods: pods{ofReplicaSet(readyPod("web"))}, services: behindService, lines: lines}.play(t)
			if harm := drain.Result().Harm; len(harm) > 0 != c.harmed {
				t.Errorf("the harm is %v", harm)
			}
		})
	}
}

func TestMachineKeepsNoEarlierVersionOfAPod(t *testing.T) {
	var listed []weak.Pointer[corev1.Pod]
	list := func(p *player) {
		for _, name := range []string{"a", "b"} {
			p.objects[name] = readyPod(name)
			listed = append(listed, weak.Make(p.objects[name]))
			p.tell(PodChanged{p.objects[name]})
		}
	}
	collect := func(*player) {
		runtime.GC()
		for _, pointer := range listed {
			if pod := pointer.Value(); pod != nil {
				t.Errorf("the first version of %s is still in memory", pod.Name)
			}
		}
	}
	script{lines: []line{
		{do: do{list}, want: "evict with 30s a; evict with 30s b"},
		{at: sec, do: do{showDeleted("a"), showDeleted("b"), collect}},
	}}.play(t)
}
