package drain

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func TestRemovalThatTimesOutWithPodsThereIsNoSuccess(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		pod := r.pod("stays")
		time.Sleep(time.Hour)
		r.stop(engine.ErrTimeout)
		if <-r.done; !errors.Is(r.err, engine.ErrTimeout) {
			t.Fatalf("got %v", r.err)
		}
		wantText(t, r.err.Error(), "1 pod that nothing asks to evict")
		r.wantAsItWas(pod)
	})
}

func TestMarkThatNoLeaderTookBackLetsNoLaterEvictionThrough(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		pod := r.pod("db", kubetest.Annotated(policy.WarnAnnotation, "true"))
		r.evict(sec, sec, pod)
		time.Sleep(5 * sec)
		if !policy.Evictable(r.current(pod)) {
			t.Fatal("the pod is not ready to go")
		}
		r.stop(engine.ErrShutdown)
		time.Sleep(time.Hour)
		if r.ask(pod) == "" {
			t.Error("the eviction went ahead on a mark that is an hour old")
		}
		// With no leader the new hold runs out, however seldom the remover asks.
		time.Sleep(time.Hour)
		if why := r.ask(pod); why != "" {
			t.Errorf("it is still held: %s", why)
		}
	})
}

func TestPodThatAStormLetsGoUnpreparedIsReported(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		web := r.app("web", []string{"node", "other"})
		pod, queue := web.pods[0], r.webhook.Backlog()
		name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
		listsFail := r.Fail("list pods", kubetest.Status(503))
		r.after(22*sec, listsFail)
		for range 10 {
			queue.NoteRead(time.Minute)
			for i := range 1000 {
				queue.Held(types.NamespacedName{Name: fmt.Sprint(i)})
			}
			if queue.GivenUp(name) || r.ask(pod) == "" {
				break
			}
			time.Sleep(5 * sec)
		}
		if err := r.ClientAs("remover").Evict(r.t.Context(), pod.Namespace, pod.Name, metav1.DeleteOptions{}); err != nil || r.since(time.Now()) > 35*sec {
			r.t.Errorf("evicted after %s: %v", r.since(time.Now()), err)
		}
		<-r.done
		wantText(r.t, r.out.Harm, pod.Name+" got its SIGTERM while traffic was still routed to it")
	})
}

func TestWebhookLetsNoPodGoThatOnlyACacheShowsAsSettled(t *testing.T) {
	inRemoval(t, "", func(r *removal) {
		pod := r.app("web", []string{"node", "other"}).pods[0]
		r.ask(pod)
		for !policy.Evictable(r.current(pod)) {
			time.Sleep(100 * time.Millisecond)
		}
		cached := r.current(pod)
		r.Fail("patch pods", kubetest.Status(503))
		kubetest.Edit(r.Cluster, pod.Namespace, pod.Name, func(p *corev1.Pod) { p.Status.Conditions = pod.Status.Conditions })
		if r.askAbout(cached) == "" {
			r.t.Error("a pod that is back in service was let go")
		}
	})
}
