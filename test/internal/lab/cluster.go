package lab

import (
	"context"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Cluster is an API server, real or not, with a stand-in kubelet and the means to fill it.
type Cluster struct {
	// Client writes as the field manager "lab", so its changes look like an operator's.
	Client *kube.Client
	// Kubelet is nil where the nodes are real.
	Kubelet *Kubelet
}

// Attach starts a kubelet on the API server that the configuration reaches.
func Attach(ctx context.Context, config *rest.Config) (*Cluster, error) {
	c, err := connect(config)
	if err != nil {
		return nil, err
	}
	if c.Kubelet, err = startKubelet(ctx, c.Client); err != nil {
		return nil, err
	}
	return c, nil
}

func connect(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "lab"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return asOperator{next} })
	client, err := kube.New(config)
	return &Cluster{Client: client}, err
}

// Close stops the kubelet.
func (c *Cluster) Close() {
	if c.Kubelet != nil {
		c.Kubelet.close()
	}
}

// asOperator replaces the field manager that lastcall's client names in its writes.
type asOperator struct{ next http.RoundTripper }

func (t asOperator) RoundTrip(r *http.Request) (*http.Response, error) {
	if query := r.URL.Query(); query.Has("fieldManager") {
		query.Set("fieldManager", "lab")
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(r)
}

// CreateNamespace creates a namespace unless it exists.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	_, err := c.Client.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating namespace %s: %w", name, err)
	}
	return nil
}

// CreateNodes creates nodes, many at a time, and returns them in order.
func (c *Cluster) CreateNodes(ctx context.Context, specs ...NodeSpec) ([]*corev1.Node, error) {
	return createAll(ctx, specs, func(ctx context.Context, spec NodeSpec) (*corev1.Node, error) {
		return c.Client.Nodes().Create(ctx, NewNode(spec))
	})
}

// CreatePods creates pods, many at a time, and returns them in order, as they
// were created. It waits until those with a Node and no StartTime are running.
func (c *Cluster) CreatePods(ctx context.Context, specs ...PodSpec) ([]*corev1.Pod, error) {
	pods, err := createAll(ctx, specs, func(ctx context.Context, spec PodSpec) (*corev1.Pod, error) {
		pod := NewPod(spec)
		return c.Client.Pods(pod.Namespace).Create(ctx, pod)
	})
	if err != nil {
		return nil, err
	}
	var starting []*corev1.Pod
	for i, pod := range pods {
		if pod.Spec.NodeName != "" && specs[i].StartTime == 0 {
			starting = append(starting, pod)
		}
	}
	// A pod that lands on a node being drained may leave before it starts.
	return pods, c.waitFor(ctx, starting, "start", func(f Fate) bool { return !f.Started.IsZero() || !f.Gone.IsZero() })
}

// WaitSignalled waits until each pod has had its SIGTERM.
func (c *Cluster) WaitSignalled(ctx context.Context, pods ...*corev1.Pod) error {
	return c.waitFor(ctx, pods, "get SIGTERM", func(f Fate) bool { return !f.Signalled.IsZero() })
}

// WaitGone waits until each pod has left the API.
func (c *Cluster) WaitGone(ctx context.Context, pods ...*corev1.Pod) error {
	return c.waitFor(ctx, pods, "be gone", func(f Fate) bool { return !f.Gone.IsZero() })
}

func (c *Cluster) waitFor(ctx context.Context, pods []*corev1.Pod, what string, reached func(Fate) bool) error {
	return Poll(ctx, func() error {
		for ; len(pods) > 0; pods = pods[1:] {
			if !reached(c.Kubelet.Fate(pods[0])) {
				return fmt.Errorf("waiting for pod %s/%s to %s", pods[0].Namespace, pods[0].Name, what)
			}
		}
		return nil
	})
}

// CreateBudget creates a budget for an app's pods that allows no eviction,
// where no disruption controller runs to say otherwise.
func (c *Cluster) CreateBudget(ctx context.Context, namespace, app string) (*policyv1.PodDisruptionBudget, error) {
	budget, err := c.Client.Budgets(namespace).Create(ctx, NewBudget(namespace, app, 1))
	if err != nil {
		return nil, fmt.Errorf("creating budget %s/%s: %w", namespace, app, err)
	}
	return budget, c.AllowEvictions(ctx, budget, 0)
}

// AllowEvictions sets the budget's status as the disruption controller would.
// Each eviction uses one up; zero closes the budget.
func (c *Cluster) AllowEvictions(ctx context.Context, budget *policyv1.PodDisruptionBudget, count int) error {
	patch := fmt.Appendf(nil, `{"status": {"observedGeneration": %d, "disruptionsAllowed": %d,
		"desiredHealthy": 1, "currentHealthy": %[3]d, "expectedPods": %[3]d}}`, budget.Generation, count, count+1)
	if _, err := c.Client.Budgets(budget.Namespace).Patch(ctx, budget.Name, types.MergePatchType, patch, "status"); err != nil {
		return fmt.Errorf("setting the status of budget %s/%s: %w", budget.Namespace, budget.Name, err)
	}
	return nil
}

// Edit reads, changes and writes an object or its subresource, again if somebody else wrote first.
func Edit[T any](ctx context.Context, resource kube.Resource[T], name string, edit func(*T), subresource ...string) error {
	for {
		object, err := resource.Get(ctx, name)
		if err == nil {
			edit(object)
			_, err = resource.Update(ctx, object, subresource...)
		}
		if err == nil {
			return nil
		}
		if !apierrors.IsConflict(err) {
			return fmt.Errorf("editing %s: %w", name, err)
		}
	}
}

func createAll[Spec, T any](ctx context.Context, specs []Spec, create func(context.Context, Spec) (*T, error)) ([]*T, error) {
	created := make([]*T, len(specs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, spec := range specs {
		group.Go(func() (err error) {
			created[i], err = create(ctx, spec)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("filling the cluster: %w", err)
	}
	return created, nil
}
