package drain

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func (r *rig) plan(settings string) (engine.Plan, forecast) {
	r.t.Helper()
	plan, err := define(r.deps, r.shared).Plan(r.ctx, r.step.Call, json.RawMessage(settings))
	if err != nil {
		r.t.Fatal(err)
	}
	var data forecast
	if err := json.Unmarshal(plan.Data, &data); err != nil {
		r.t.Fatal(err)
	}
	return plan, data
}

func (r *rig) deployment(name string, ready int32) podEdit {
	kubetest.Add(r.Cluster, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Status:     appsv1.DeploymentStatus{ReadyReplicas: ready},
	})
	return func(p *corev1.Pod) {
		kubetest.OwnedBy("ReplicaSet", name+"-5d4f")(p)
		p.Labels["app"], p.Labels["pod-template-hash"] = name, "5d4f"
	}
}

func TestPlanForetellsTheDrainAndWritesNothing(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pods(2, "api", r.deployment("api", 2), stubborn)
		r.pod("web", r.deployment("web", 3), kubetest.Grace(300*sec), stubborn)
		r.pod("dns", system, stubborn)
		r.pod("agent", daemon)
		r.AddBudget("api", 1)

		plan, got := r.plan("")
		want := forecast{
			Pods: 4, Skipped: 1, TakesSeconds: 118,
			Waves: []waveForecast{
				{"workloads", []podForecast{
					{Namespace: "default", Name: "api-0", GraceSeconds: 30},
					{Namespace: "default", Name: "api-1", GraceSeconds: 30, BlockedBy: "budget default/api", Forced: true},
					{Namespace: "default", Name: "web", GraceSeconds: 300, CutToSeconds: 88},
				}},
				{"system", []podForecast{{Namespace: "kube-system", Name: "dns", GraceSeconds: 30}}},
			},
			Blocked: []string{"default/api-1"}, Budgets: []string{"default/api"}, Cut: []string{"default/web"}, Down: []string{"default/api"},
		}
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(forecast{}, podForecast{})); diff != "" {
			t.Error(diff)
		}
		wantText(t, plan, "Evict 4 pods in 2 waves", "Wave system, 1 pod: kube-system/dns", "would be forced", "cut from 300s to 88s", "would go down: default/api")
		for _, request := range r.Requests("") {
			if !request.Is("list") && !request.Is("watch nodes") {
				t.Errorf("the plan sent %s", request)
			}
		}
		r.drain("")
		r.wantNow(plan.Takes)
	})
}

func TestPlanSaysWhetherTheDrainFits(t *testing.T) {
	for name, test := range map[string]struct {
		edits []podEdit
		fits  bool
		takes time.Duration
		text  string
	}{
		"fits":        {nil, true, 30 * sec, "Evict 1 pod in 1 wave"},
		"empty":       {[]podEdit{daemon}, true, 0, "No pods to evict; leave 1 pod in place"},
		"too slow":    {[]podEdit{kubetest.Grace(time.Hour)}, false, 120 * sec, "would not be gone by the deadline"},
		"left behind": {[]podEdit{pinned}, false, 120 * sec, "annotation karpenter.sh/do-not-disrupt, and would be left behind"},
		"awaited":     {[]podEdit{kubetest.App("job")}, true, 117 * sec, "may run to completion"},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.deadlines(120*sec, never)
				r.pod("web", test.edits...)
				plan, data := r.plan(`{"waitFor": {"selector": "app=job"}}`)
				if data.Fits != test.fits || plan.Takes != test.takes {
					t.Errorf("fits: %t, takes %s", data.Fits, plan.Takes)
				}
				wantText(t, plan, test.text)
			})
		})
	}
}

func TestNeedsIsTheLongestGraceOfEachWave(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pod("web")
		r.pod("db", kubetest.Grace(60*sec))
		r.pod("dns", system, kubetest.Grace(10*sec))
		r.pod("agent", daemon, kubetest.Grace(time.Hour))
		if got := define(r.deps, r.shared).Needs(r.ctx, r.step.Call, nil); got != 79*sec {
			t.Errorf("needs %s", got)
		}
		r.wantRequests("* pods", 1)
		r.Delay("list", kubetest.Forever)
		if got := define(r.deps, r.shared).Needs(r.ctx, r.step.Call, nil); got != 0 {
			t.Errorf("needs %s without a list", got)
		}
		r.wantNow(3 * sec)
	})
}
