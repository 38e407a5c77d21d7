package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func startCache(t *testing.T, c *kubetest.Cluster, only string) (*kube.NodeCache, *diary) {
	cache, d := kube.NewNodeCache(c.Client(), only), &diary{}
	depstest.Go(t, func(ctx context.Context) { cache.Run(ctx, nil) })
	<-cache.Synced()
	cache.Subscribe(func(old, current *corev1.Node) { d.note("%s to %s", nameOf(old), nameOf(current)) })
	synctest.Wait()
	return cache, d
}

func nameOf(node *corev1.Node) string {
	if node == nil {
		return "none"
	}
	return node.Name
}

func blind(c *kubetest.Cluster) (restore func()) {
	defer c.DropWatches()
	return c.Fail("watch", kubetest.Status(http.StatusServiceUnavailable))
}

func TestCacheKeepsWhatIsUsedAndTellsOfChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New()
		cache, d := startCache(t, c, "")
		c.AddNode("a", func(n *corev1.Node) { n.Status.Images = make([]corev1.ContainerImage, 50) })
		kubetest.Edit(c, "", "a", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		d.expect(t, "none to a", "a to a")
		node := cache.Find("i-a")
		if len(node.Status.Images) > 0 || !kube.Ready(node) || !slices.Equal(kube.CordonedBy(node), []string{kubetest.Operator}) {
			t.Errorf("cached %+v", node)
		}
		c.Remove(node)
		d.expect(t, "a to none")
		if cache.Find("i-a") != nil || len(cache.All()) > 0 {
			t.Error("the deleted Node is still cached")
		}
	})
}

func TestSlowReplyNeitherRollsBackNorRevivesANode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New()
		old := c.AddNode("a")
		cache, d := startCache(t, c, "")
		c.RebootNode("a")
		d.expect(t, "a to a")
		cache.Observe(old.DeepCopy())
		c.Remove(old)
		d.expect(t, "a to none")
		cache.Observe(old.DeepCopy())
		d.expect(t)
	})
}

func TestRelistDropsDeletedNodesButNotYoungerOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New()
		// Two pages, so that a Node can be born in the middle of the list.
		for i := range 110 {
			c.AddNode(fmt.Sprint("n", i))
		}
		cache, d := startCache(t, c, "")
		restore := blind(c)
		c.Remove(c.Node("n0"))
		c.Compact()
		c.Intercept(func(_ context.Context, r kubetest.Request) error {
			if r.Query.Has("continue") {
				cache.Observe(c.AddNode("young"))
			}
			return nil
		})
		restore()
		d.expect(t, "none to young", "n0 to none")
	})
}

func TestInstanceWithTwoNodesIsFoundByTheNewer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New()
		old := c.AddNode("a")
		cache, d := startCache(t, c, "")
		time.Sleep(time.Minute)
		renamed := c.AddNode("b", func(n *corev1.Node) { n.Spec.ProviderID = old.Spec.ProviderID })
		c.KillNode("a")
		d.expect(t, "none to b", "a to a")
		if got := nameOf(cache.Find("i-a")); got != "b" {
			t.Errorf("found %s", got)
		}
		c.Remove(renamed)
		d.expect(t, "b to none")
		if got := nameOf(cache.Find("i-a")); got != "a" {
			t.Errorf("after the newer was deleted, found %s", got)
		}
	})
}

func TestAbsenceNeedsALiveRead(t *testing.T) {
	for role, only := range map[string]string{"controller": "", "agent": "a"} {
		t.Run(role, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := kubetest.New()
				cache, _ := startCache(t, c, only)
				blind(c)
				if node, err := cache.Confirm(t.Context(), "i-a"); node != nil || err != nil {
					t.Errorf("with no Node: %v, %v", node, err)
				}
				c.AddNode("a")
				restore := c.Outage()
				if _, err := cache.Confirm(t.Context(), "i-a"); err == nil {
					t.Error("a failed read counted as absence")
				}
				restore()
				if node, err := cache.Confirm(t.Context(), "i-a"); node == nil {
					t.Errorf("a Node that the watch missed was not found: %v", err)
				}
			})
		})
	}
}

func TestConcurrentConfirmsShareLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New()
		cache, _ := startCache(t, c, "")
		c.Delay("list", time.Second)
		var all sync.WaitGroup
		for i := range 100 {
			all.Go(func() {
				if _, err := cache.Confirm(t.Context(), fmt.Sprint("i-", i)); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if lists := len(c.Requests("list")) - 1; lists > 2 {
			t.Errorf("%d lists", lists)
		}
	})
}

func TestInstanceComesFromTheProviderID(t *testing.T) {
	const azure = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/"
	for providerID, want := range map[string]kube.Instance{
		"aws:///us-east-1a/i-0abc":                               {Provider: "aws", ID: "i-0abc", Zone: "us-east-1a"},
		"aws:////i-0abc":                                         {Provider: "aws", ID: "i-0abc"},
		"aws:///us-east-1a/abc/fargate-ip-1":                     {ID: "aws:///us-east-1a/abc/fargate-ip-1"},
		"gce://shop/us-central1-a/vm":                            {Provider: "gce", ID: "vm", Project: "shop", Zone: "us-central1-a"},
		azure + "virtualMachines/vm":                             {Provider: "azure", ID: "vm"},
		azure + "virtualMachineScaleSets/pool/virtualMachines/7": {Provider: "azure", ID: "pool_7", Group: "pool"},
		"kind://docker/kind/worker":                              {ID: "kind://docker/kind/worker"},
		"aws://":                                                 {ID: "aws://"},
		"":                                                       {ID: "1234"},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: providerID}}
		node.Name, node.UID = "host", "1234"
		if got := kube.InstanceOf(node); got != want {
			t.Errorf("%q: got %+v, want %+v", providerID, got, want)
		}
	}
}
