package drain

import (
	"context"
	"net/http"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

const hash = appsv1.DefaultDeploymentUniqueLabelKey

var lone, spread = []string{"node"}, []string{"node", "other"}

// deployment is [rig.app] with the objects that a surge reads. Its replacements are ready after 10 s.
func (r *rig) deployment(name string, on []string, edits ...podEdit) *app {
	d := kubetest.Add(r.Cluster, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}})
	return r.replicaSet(name, hash, metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment")), on, edits...)
}

func (r *rig) replicaSet(name, label string, owner *metav1.OwnerReference, on []string, edits ...podEdit) *app {
	labels := map[string]string{"app": name, label: "v1"}
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name + "-v1"}}
	set.Spec.Selector, set.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
	if owner != nil {
		set.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	kubetest.Add(r.Cluster, set)
	a := r.app(name, on, append([]podEdit{kubetest.OwnedBy("ReplicaSet", set.Name), func(p *corev1.Pod) { p.Labels[label] = "v1" }}, edits...)...)
	a.start = 10 * sec
	return a
}

func (r *rig) wantHarm(harm engine.Sentences, parts ...string) {
	r.t.Helper()
	if len(harm.List()) != len(parts) {
		r.t.Errorf("the harm is %q, want %d sentences", harm.List(), len(parts))
	}
	wantText(r.t, harm, parts...)
}

func (r *rig) wantHandedBack(pod *corev1.Pod, label string) {
	r.t.Helper()
	now := r.Pod(pod.Name)
	if now.Labels[label] != "v1" || kube.Released(now) || len(now.OwnerReferences) > 0 || len(now.Annotations) != len(pod.Annotations) {
		r.t.Errorf("its ReplicaSet cannot adopt %+v", now.ObjectMeta)
	}
}

func TestLonePodGetsItsReplacementFirst(t *testing.T) {
	rollout := &metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Rollout", Name: "web", UID: "1", Controller: new(true)}
	for name, deploy := range map[string]func(*rig) *app{
		"Deployment/web":    func(r *rig) *app { return r.deployment("web", lone) },
		"Rollout/web":       func(r *rig) *app { return r.replicaSet("web", kube.RolloutHashLabel, rollout, lone) },
		"ReplicaSet/web-v1": func(r *rig) *app { return r.replicaSet("web", hash, nil, lone) },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web, other := deploy(r), r.pod("other", kubetest.OwnedBy("ReplicaSet", "other"))
				_, planned := r.plan("")
				out := r.drain("")
				web.wantFewest(1)
				r.wantSignalled(other, 0, 30*sec)
				r.wantSignalled(web.pods[0], 14*sec, 30*sec)
				r.wantHarm(out.Harm)
				if got := r.wantFate(out, "web-0", result.Evicted); !got.Surged || got.Workload != name || got.ReplacementSeconds != 10 || len(planned.Down) != 1 {
					t.Errorf("got %+v, after the plan %+v", got, planned)
				}
			})
		})
	}
}

func TestPodWhoseReplacementCannotRunBesideItLeavesAtOnce(t *testing.T) {
	selecting := func(key, value string) func(*rig) {
		return func(r *rig) {
			kubetest.Edit(r.Cluster, "default", "web-0", func(p *corev1.Pod) { p.Labels[key] = value })
			kubetest.Edit(r.Cluster, "default", "web", func(s *corev1.Service) { s.Spec.Selector[key] = value })
		}
	}
	for why, arrange := range map[string]func(*rig){
		"Recreate": func(r *rig) {
			kubetest.Edit(r.Cluster, "default", "web", func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
		},
		"volume data": func(r *rig) {
			kubetest.Edit(r.Cluster, "default", "web", func(d *appsv1.Deployment) {
				d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{AzureDisk: &corev1.AzureDiskVolumeSource{}}}}
			})
		},
		"annotation": func(r *rig) {
			kubetest.Edit(r.Cluster, "default", "web-0", kubetest.Annotated(kube.SurgeAnnotation, "false"))
		},
		"selects on " + hash:           selecting(hash, "v1"),
		"a label that a new pod lacks": selecting("role", "leader"),
	} {
		t.Run(why, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.deployment("web", lone)
				arrange(r)
				plan, _ := r.plan("")
				out := r.drain("")
				r.wantSignalled(web.pods[0], 0, 30*sec)
				r.wantHarm(out.Harm, "Service default/web was left with no ready endpoint")
				wantText(t, out.Pods[0].NoSurge, why)
				wantText(t, plan.Details, why)
			})
		})
	}
}

func TestSurgeCanBeTurnedOff(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.deployment("web", lone)
		r.drain(`{"surge": false}`)
		r.wantSignalled(web.pods[0], 0, 30*sec)
	})
}

func TestDrainWithoutTheRightToSurgeGoesOnAndWarnsOnce(t *testing.T) {
	for _, request := range []string{"get replicasets", "get deployments", "patch pods"} {
		t.Run(request, func(t *testing.T) {
			inRig(t, func(r *rig) {
				apps := []*app{r.deployment("web", lone), r.deployment("api", lone)}
				r.Fail(request, kubetest.Status(http.StatusForbidden))
				r.drain("")
				for _, a := range apps {
					r.wantSignalled(a.pods[0], 0, 30*sec)
				}
				if events := r.seen.Events(); len(events) != 1 || events[0].Reason != "CannotSurge" {
					t.Errorf("got %v", events)
				}
			})
		})
	}
}

func TestBudgetThatNeverOpensGetsAReplacementForEachPod(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.deployment("web", []string{"node", "node", "other"})
		web.budget(3)
		out := r.drain("")
		web.wantFewest(3)
		r.wantHarm(out.Harm)
		for _, pod := range web.pods[:2] {
			r.wantSignalledWithin(pod, 10*sec, 15*sec)
		}
	})
}

func TestLastPodServesForAsLongAsItCan(t *testing.T) {
	hooked := []podEdit{kubetest.PreStop(5 * sec), kubetest.Grace(35 * sec), kubetest.Annotated(policy.AddedHookAnnotation, "5s")}
	for name, test := range map[string]struct {
		edits           []podEdit
		seen, at, grace time.Duration
	}{
		"with the default grace period":  {nil, 0, 110 * sec, 8 * sec},
		"and with an added hook":         {hooked, 0, 115 * sec, 6 * sec},
		"with a short one":               {[]podEdit{kubetest.Grace(5 * sec)}, 0, 112 * sec, 5 * sec},
		"with a long one":                {[]podEdit{kubetest.Grace(300 * sec)}, 0, 75 * sec, 43 * sec},
		"which it was seen not to need":  {[]podEdit{kubetest.Grace(300 * sec)}, 2 * sec, 110 * sec, 8 * sec},
		"which it was seen to need part": {[]podEdit{kubetest.Grace(300 * sec)}, 20 * sec, 97 * sec, 21 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.deployment("web", lone, test.edits...)
				web.start = 0
				dns := r.pod("dns", system, kubetest.OwnedBy("ReplicaSet", "dns"), func(p *corev1.Pod) { p.Labels["k8s-app"] = "kube-dns" })
				r.deps.StopTimes = func(context.Context, *kube.Client) map[kube.Workload]time.Duration {
					return map[kube.Workload]time.Duration{kube.WorkloadOf(web.pods[0]): test.seen}
				}
				out := r.drain("")
				r.wantSignalled(web.pods[0], test.at, test.grace)
				r.wantSignalled(dns, sec, 30*sec)
				r.wantHarm(out.Harm, "Service default/web was left")
			})
		})
	}
}

func TestLateReplacementStillLetsThePodSettle(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.deployment("web", lone)
		web.start = 109 * sec
		r.wantHarm(r.drain("").Harm)
		r.wantSignalled(web.pods[0], 113*sec, 5*sec)
	})
}

func TestDaemonSetsPodOutlastsAPodThatKeepsServing(t *testing.T) {
	inRig(t, func(r *rig) {
		r.deployment("web", lone)
		logs := r.pod("logs", daemon)
		r.drain(`{"waves": [{"name": "logs", "daemonSets": true}]}`)
		r.wantSignalledWithin(logs, 14*sec, 16*sec)
	})
}

func TestSystemPodsReplacementStartsBeforeItsWave(t *testing.T) {
	inRig(t, func(r *rig) {
		r.pod("slow", kubetest.OwnedBy("ReplicaSet", "slow"), kubetest.Shutdown(21*sec))
		ingress := r.deployment("ingress", lone, func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-cluster-critical" })
		r.drain("")
		ingress.wantFewest(1)
		r.wantSignalledWithin(ingress.pods[0], 24*sec, 26*sec)
	})
}

func TestPodWhoseReplacementAQuotaRefusesLeavesSoon(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.deployment("web", lone)
		web.overQuota = true
		r.after(3*sec, func() {
			kubetest.Edit(r.Cluster, "default", "web-v1", func(s *appsv1.ReplicaSet) {
				s.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue}}
			})
		})
		r.drain("")
		r.wantSignalled(web.pods[0], 4*sec, 30*sec)
	})
}

func TestReleasedPodIsHandedBackAfterACrashAndAWithdrawal(t *testing.T) {
	for _, label := range []string{hash, kube.RolloutHashLabel} {
		t.Run(label, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.replicaSet("web", label, nil, lone)
				web.start = 0
				h := r.handler("{uses: drain}")
				event := h.spot(120 * sec)
				h.until(5 * sec)
				h.restart()
				h.until(10 * sec)
				if !kube.Released(r.Pod("web-0")) {
					t.Fatal("the pod was not released")
				}
				h.Withdraw(event)
				h.until(60 * sec)
				r.wantUntouched(web.pods[0])
				r.wantHandedBack(web.pods[0], label)
				r.wantHarm(engine.SentencesOf(h.progress().Harm))
			})
		})
	}
}

func TestRemoverGetsALonePodOnceItIsReplaced(t *testing.T) {
	for name, arrange := range map[string]func(*app){"behind a Service": func(*app) {}, "and a budget": func(a *app) { a.budget(1) }} {
		t.Run(name, func(t *testing.T) {
			inRemoval(t, "", func(r *removal) {
				web := r.deployment("web", lone)
				arrange(web)
				r.evict(5*sec, time.Minute, web.pods...)
				<-r.done
				web.wantFewest(1)
				r.wantAllSettled()
				r.wantHarm(r.out.Harm)
			})
		})
	}
}

func TestRemoverGetsPastABudgetThatNeverOpens(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.deployment("web", spread, kubetest.PreStop(5*sec))
		web.budget(2)
		r.evict(5*sec, time.Minute, web.pods[0])
		r.wantSignalledWithin(web.pods[0], 10*sec, 21*sec)
		web.wantFewest(2)
	})
}

func TestAbandonedRemovalHandsThePodBackAndUnlabelsTheNode(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		r.AddNode("other")
		web := r.deployment("web", lone)
		web.start = 0
		r.balance("web", corev1.ServiceExternalTrafficPolicyCluster)
		r.evict(5*sec, 10*sec, web.pods...)
		if !kube.Released(r.Pod("web-0")) || !policy.OutOfBalancers(r.Node("node")) {
			t.Fatal("there is nothing to take back")
		}
		time.Sleep(time.Minute)
		r.wantHandedBack(web.pods[0], hash)
		if policy.OutOfBalancers(r.Node("node")) {
			t.Error("the node keeps its label")
		}
	})
}

func TestAPIServerThatStallsDoesNotCostALonePodItsReplacement(t *testing.T) {
	for _, stalls := range []string{"get services", "get replicasets"} {
		t.Run(stalls, func(t *testing.T) {
			inRig(t, func(r *rig) {
				web := r.deployment("web", lone)
				r.after(15*sec, r.Delay(stalls, 20*sec))
				r.wantHarm(r.drain("").Harm)
				web.wantFewest(1)
			})
		})
	}
}

func TestNoPodReliesOnOneWhoseRequestMayStillTakeEffect(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.app("web", []string{"node", "node"})
		web.start = 10 * sec
		r.after(sec, r.Delay("patch pods", 3*sec+sec/2))
		r.drain("")
		web.wantFewest(1)
	})
}
