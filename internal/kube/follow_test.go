package kube_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// diary is what a follower or a subscriber was told.
type diary struct {
	mu     sync.Mutex
	lines  []string
	health error
}

func (d *diary) note(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
}

// expect checks what is new a second from now, which is the longest backoff.
func (d *diary) expect(t *testing.T, want ...string) {
	t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Equal(d.lines, want) {
		t.Fatalf("told %q, want %q", d.lines, want)
	}
	d.lines = nil
}

func (d *diary) fault() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.health
}

func following(t *testing.T, test func(*testing.T, *kubetest.Cluster, *diary)) {
	synctest.Test(t, func(t *testing.T) {
		c, d := kubetest.New(), &diary{}
		c.AddPod("a", "first")
		c.AddPod("b", "elsewhere")
		depstest.Go(t, func(ctx context.Context) {
			kube.Follow(ctx, c.Client().Pods(""), metav1.ListOptions{FieldSelector: "spec.nodeName=a"}, kube.Follower[corev1.Pod]{
				Replace: func(pods []*corev1.Pod) { d.note("replace %d", len(pods)) },
				Update:  func(pod *corev1.Pod) { d.note("update %s", pod.Name) },
				Delete:  func(pod *corev1.Pod) { d.note("delete %s", pod.Name) },
				Health: func(err error) {
					d.mu.Lock()
					defer d.mu.Unlock()
					d.health = err
				},
			})
		})
		d.expect(t, "replace 1")
		test(t, c, d)
	})
}

func TestFollowResumesAfterAnOutageWithoutListing(t *testing.T) {
	following(t, func(t *testing.T, c *kubetest.Cluster, d *diary) {
		restore := c.Outage()
		c.Remove(c.Pod("first"))
		c.AddPod("a", "second")
		time.Sleep(10 * time.Minute)
		if d.fault() == nil {
			t.Error("the outage was not reported")
		}
		restore()
		d.expect(t, "delete first", "update second")
		if d.fault() != nil {
			t.Errorf("still unhealthy: %v", d.fault())
		}
	})
}

func TestFollowListsAgainWhenItsVersionHasExpired(t *testing.T) {
	following(t, func(t *testing.T, c *kubetest.Cluster, d *diary) {
		c.DropWatches()
		restore := c.Outage()
		c.AddPod("a", "second")
		c.Compact()
		restore()
		d.expect(t, "replace 2")
	})
}

func TestFollowGivesUpOnAWatchThatIsNeverAnswered(t *testing.T) {
	following(t, func(t *testing.T, c *kubetest.Cluster, d *diary) {
		restore := c.Delay("watch", kubetest.Forever)
		c.DropWatches()
		d.expect(t)
		restore()
		c.AddPod("a", "second")
		time.Sleep(10 * time.Second)
		d.expect(t, "update second")
	})
}

func TestIdleFollowOnlyRenewsItsWatch(t *testing.T) {
	following(t, func(t *testing.T, c *kubetest.Cluster, d *diary) {
		time.Sleep(24 * time.Hour)
		c.AddPod("a", "second")
		d.expect(t, "update second")
		if lists, watches := len(c.Requests("list")), len(c.Requests("watch")); lists != 1 || watches > 50 {
			t.Errorf("%d lists and %d watches in a day", lists, watches)
		}
	})
}
