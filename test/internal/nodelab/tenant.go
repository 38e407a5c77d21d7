//go:build linux

package nodelab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/services"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// tenantApp names each tenant's Deployment and Service.
const tenantApp = "web"

// Tenant is a [Workload] that runs in a [Scenario].
type Tenant struct {
	Workload
	Namespace string
	// Placed has the pods that were started on the scenario's node, as they were then.
	Placed []*corev1.Pod

	scenario *Scenario
	service  *corev1.Service
	// send makes one request, if the workload takes any.
	send func() error
}

// Pods lists the tenant's pods.
func (t *Tenant) Pods(ctx context.Context) ([]*corev1.Pod, error) {
	return t.client().Pods(t.Namespace).List(ctx, metav1.ListOptions{})
}

func (t *Tenant) client() *kube.Client { return t.scenario.cluster.Client }

// create returns once the replicas for the scenario's node are bound to it.
func (t *Tenant) create(ctx context.Context) (err error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: t.Namespace}}
	if t.Labelled {
		namespace.Labels = map[string]string{"lastcall.dev/prestop": "enabled"}
	}
	if _, err := t.client().Namespaces().Create(ctx, namespace); err != nil {
		return err
	}
	if t.Route != NoService {
		if t.service, err = t.client().Services(t.Namespace).Create(ctx, t.newService()); err != nil {
			return err
		}
	}
	if t.Server == Batch {
		// How long this one takes tells how long the next will.
		return t.startJob(ctx, "report-1")
	}
	deployment := lab.NewDeployment(t.Going, t.pod())
	t.constrain(&deployment.Spec.Template.Spec)
	if t.Replacement == BadImage {
		// Only this node has the image, and its registry is a closed port.
		image := "127.0.0.1:1/" + t.Namespace + ":" + tag
		if err := t.scenario.Node.Ctr("images", "tag", nginxImage, image); err != nil {
			return err
		}
		deployment.Spec.Template.Spec.Containers[0].Image = image
	}
	if _, err := t.client().Deployments(t.Namespace).Create(ctx, deployment); err != nil {
		return err
	}
	return t.awaitPlaced(ctx)
}

func (t *Tenant) newService() *corev1.Service {
	service := lab.NewService(t.Namespace, tenantApp)
	switch t.Route {
	case NodePorts:
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
	case LocalPolicy:
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	case PodBalancer:
		service.Annotations = map[string]string{
			"cloud.google.com/neg":        `{"ingress":true}`,
			"cloud.google.com/neg-status": fmt.Sprintf(`{"network_endpoint_groups":{"%d":"k8s1-web"},"zones":[%q]}`, lab.ServicePort, gceZone),
		}
	case Headless:
		service.Spec.ClusterIP = corev1.ClusterIPNone
	}
	return service
}

func (t *Tenant) pod() lab.PodSpec {
	return t.Server.pod(lab.PodSpec{
		Namespace: t.Namespace, App: tenantApp, Annotations: t.Annotations,
		Grace: t.Grace, StartTime: t.Start, PriorityClass: t.PriorityClass,
	})
}

// constrain has a pod run where there is room for it, and rather on the node that stays.
func (t *Tenant) constrain(spec *corev1.PodSpec) {
	spec.NodeSelector = map[string]string{t.scenario.roomLabel(t.Replacement): "room"}
	stays := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{t.scenario.cluster.Stays.Name}}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{stays}}},
		},
	}}
}

func (t *Tenant) startJob(ctx context.Context, name string) error {
	job := batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: name},
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: lab.NewPod(t.pod()).Spec}},
	}
	// Only the scenario's node has this label.
	job.Spec.Template.Spec.NodeSelector = map[string]string{t.scenario.roomLabel(NoRoom): "room"}
	manifest, err := json.Marshal(job)
	if err != nil {
		return err
	}
	if _, err := t.scenario.cluster.Kubectl(ctx, string(manifest), "create", "--filename=-"); err != nil {
		return err
	}
	return t.awaitPlaced(ctx)
}

func (t *Tenant) startNextJob(ctx context.Context) error {
	if t.Server != Batch {
		return nil
	}
	if err := t.startJob(ctx, "report-2"); err != nil {
		return err
	}
	return t.await(ctx, "to run", func(pods []*corev1.Pod) bool { return slices.ContainsFunc(pods, placement.Ready) })
}

// await is slower to ask again than [lab.Poll], since many tenants wait at once.
func (t *Tenant) await(ctx context.Context, what string, holds func([]*corev1.Pod) bool) error {
	return lab.Poll(ctx, func() error {
		pods, err := t.Pods(ctx)
		if err != nil || holds(pods) {
			return err
		}
		time.Sleep(500 * time.Millisecond)
		var states []corev1.PodStatus
		for _, pod := range pods {
			states = append(states, pod.Status)
		}
		return fmt.Errorf("waiting for its pods %s: %+v", what, states)
	})
}

func (t *Tenant) awaitPlaced(ctx context.Context) error {
	return t.await(ctx, "to be scheduled", func(pods []*corev1.Pod) bool {
		t.Placed = nil
		for _, pod := range pods {
			if pod.Spec.NodeName == t.scenario.Node.Name && !placement.Finished(pod) {
				t.Placed = append(t.Placed, pod)
			}
		}
		return len(t.Placed) == int(t.Going)
	})
}

// complete adds the replicas on the node that stays, and the way to them all.
func (t *Tenant) complete(ctx context.Context) error {
	if t.Server == Batch {
		return t.await(ctx, "to succeed", func(pods []*corev1.Pod) bool { return pods[0].Status.Phase == corev1.PodSucceeded })
	}
	scale := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, t.Going+t.Staying)
	if _, err := t.client().Deployments(t.Namespace).Patch(ctx, tenantApp, types.MergePatchType, scale); err != nil {
		return err
	}
	if t.Replacement == OverQuota {
		if _, err := t.scenario.cluster.Kubectl(ctx, "", "create", "quota", "pods", "--namespace", t.Namespace, fmt.Sprint("--hard=pods=", t.Going)); err != nil {
			return err
		}
	}
	if err := t.AwaitReplicas(ctx, t.Going); err != nil {
		return err
	}
	if t.Labelled && t.Route != NoService && t.Placed[0].Annotations[policy.AddedHookAnnotation] == "" {
		return fmt.Errorf("pod %s was given no preStop hook", t.Placed[0].Name)
	}
	return t.connect(ctx)
}

// AwaitReplicas waits until the tenant has exactly its replicas, all ready, with this many of them on the scenario's node.
func (t *Tenant) AwaitReplicas(ctx context.Context, onNode int32) error {
	return t.await(ctx, "to be ready", func(pods []*corev1.Pod) bool {
		var there int32
		for _, pod := range pods {
			if !placement.Active(pod) || !placement.Ready(pod) {
				return false
			}
			if pod.Spec.NodeName == t.scenario.Node.Name {
				there++
			}
		}
		return there == onNode && len(pods) == int(t.Going+t.Staying)
	})
}

// Restart runs `kubectl rollout restart`, and returns once the old pods are gone.
func (t *Tenant) Restart(ctx context.Context) error {
	if _, err := t.scenario.cluster.Kubectl(ctx, "", "rollout", "restart", "deployment", tenantApp, "--namespace", t.Namespace); err != nil {
		return err
	}
	isOld := func(pod *corev1.Pod) bool { return pod.Annotations["kubectl.kubernetes.io/restartedAt"] == "" }
	return t.await(ctx, "to be replaced", func(pods []*corev1.Pod) bool { return !slices.ContainsFunc(pods, isOld) })
}

// connect returns once a request gets through.
func (t *Tenant) connect(ctx context.Context) (err error) {
	if t.Route == NoService {
		return nil
	}
	if err := t.awaitEndpoints(ctx); err != nil {
		return err
	}
	cluster := t.scenario.cluster
	var url string
	switch t.Route {
	case Headless:
		t.send, err = cluster.dialHeadless(ctx, t.service)
		return err
	case NodePorts, LocalPolicy:
		url, err = cluster.balanceNodes(ctx, t.service, []*Node{t.scenario.Node, cluster.Stays})
	case PodBalancer:
		url, err = cluster.balancePods(ctx, t.service)
	case Traefik:
		url, err = cluster.ingress(ctx, t.service)
	case ClusterIP:
		url = serviceURL(t.service)
	}
	if err != nil {
		return err
	}
	t.send = func() error { return request(url, patience) }
	if t.Server == SlowNginx {
		t.send = func() error { return request(url+slowPath, slowAnswer+2*patience) }
	}
	return awaitAnswer(ctx, url)
}

// awaitEndpoints waits for every replica, since one is enough for a request to get through.
func (t *Tenant) awaitEndpoints(ctx context.Context) error {
	return lab.Poll(ctx, func() error {
		ready := 0
		_, err := t.client().EndpointSlices(t.Namespace).Each(ctx, metav1.ListOptions{}, func(slice *discoveryv1.EndpointSlice) { ready += len(services.ReadyIn(slice)) })
		if err == nil && ready < int(t.Going+t.Staying) {
			err = fmt.Errorf("its Service has only %d ready endpoints", ready)
		}
		return err
	})
}

func (t *Tenant) load() (stop func() Tally) {
	switch {
	case t.send == nil:
		return func() Tally { return Tally{} }
	case t.Busy:
		return load(RequestsPerSecond, t.send)
	}
	return load(SharedRate, t.send)
}

func (t *Tenant) remove(ctx context.Context) error {
	client := t.client()
	var errs []error
	note := func(err error) {
		if !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	note(client.Services(t.Namespace).Delete(ctx, tenantApp, metav1.DeleteOptions{}))
	note(client.Deployments(t.Namespace).Delete(ctx, tenantApp, metav1.DeleteOptions{}))
	sets, err := client.ReplicaSets(t.Namespace).List(ctx, metav1.ListOptions{})
	note(err)
	for _, set := range sets {
		note(client.ReplicaSets(t.Namespace).Delete(ctx, set.Name, metav1.DeleteOptions{}))
	}
	pods, err := t.Pods(ctx)
	note(err)
	for _, pod := range pods {
		note(client.Pods(t.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
	}
	return errors.Join(errs...)
}
