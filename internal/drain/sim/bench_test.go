package sim

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
)

// BenchmarkNode is what risk does for each node: 30 workloads with a Service each, of which every third has a closed budget.
func BenchmarkNode(b *testing.B) {
	s := NewSnapshot()
	for i := range 30 {
		app := fmt.Sprint("app-", i)
		meta := metav1.ObjectMeta{Namespace: "team", Name: app, Labels: map[string]string{"app": app, discoveryv1.LabelServiceName: app}}
		slice := &discoveryv1.EndpointSlice{ObjectMeta: meta}
		for node := range 10 {
			pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: fmt.Sprint(node)}}
			pod.Name = fmt.Sprint(app, "-", (i+node)%10)
			pod.UID = types.UID(pod.Name)
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: app, UID: types.UID(app), Controller: new(true)}}
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{Name: pod.Name, UID: pod.UID}})
			s.AddPod(pod)
		}
		s.AddSlice(slice)
		if i%3 == 0 {
			selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
			s.AddBudget(&policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector}})
		}
	}
	rules, _ := policy.Settings{Preparation: policy.Preparation{Settle: 3 * time.Second, KeepServing: 2 * time.Minute}}.Compile()
	start := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	end := start.Add(110 * time.Second)
	drain := Drain{NodeName: "0", Rules: rules, Start: start, Deadlines: engine.Deadlines{Step: end, Hard: end}}
	for b.Loop() {
		f := Forecast{Read: func(context.Context) (*Snapshot, error) { return s, nil }}
		if err := f.Add(b.Context(), drain); err != nil || f.Expected.Drain.Outputs().Forced != 10 {
			b.Fatal(f.Expected.Drain.Outputs(), err)
		}
	}
}
