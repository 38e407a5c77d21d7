package drillcmd

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// podLog notes when each of a node's pods is told to stop, and when it is gone.
type podLog struct {
	news <-chan podNews
	stop func()
	line func(string)
	pods map[types.UID]*podTimes
}

type podTimes struct {
	// name is NAMESPACE/NAME.
	name           string
	stopping, gone time.Time
}

// podNews is some pods that changed or were deleted, all the pods there are, or why they cannot be watched.
type podNews struct {
	pods         []*corev1.Pod
	all, deleted bool
	err          error
}

// watchPods returns once it has the first list, or knows that it cannot.
func watchPods(ctx context.Context, s *session, line func(string)) *podLog {
	l := &podLog{line: func(string) {}, pods: map[types.UID]*podTimes{}}
	l.news, l.stop = watch(ctx, func(ctx context.Context, tell func(podNews)) {
		kube.Follow(ctx, s.client.Pods(""), placement.OnNode(s.node), kube.Follower[corev1.Pod]{
			Replace: func(pods []*corev1.Pod) { tell(podNews{pods: pods, all: true}) },
			Update:  func(pod *corev1.Pod) { tell(podNews{pods: []*corev1.Pod{pod}}) },
			Delete:  func(pod *corev1.Pod) { tell(podNews{pods: []*corev1.Pod{pod}, deleted: true}) },
			Health:  func(err error) { tell(podNews{err: err}) },
		})
	})
	select {
	case <-ctx.Done():
	case first := <-l.news:
		if l.take(first); first.err != nil {
			s.say("Pods are not shown, since they cannot be listed: %v", first.err)
			l.stop()
		}
	}
	l.line = line
	return l
}

func (l *podLog) take(news podNews) {
	now, present := time.Now(), map[types.UID]bool{}
	for _, pod := range news.pods {
		present[pod.UID] = true
		p := l.pods[pod.UID]
		if p == nil {
			p = &podTimes{name: pod.Namespace + "/" + pod.Name}
			l.pods[pod.UID] = p
		}
		if news.deleted {
			l.leave(p, now)
		} else if grace := pod.DeletionGracePeriodSeconds; grace != nil && p.stopping.IsZero() {
			p.stopping = now
			l.line(fmt.Sprintf("  pod %s is stopping, with %ds of grace", p.name, *grace))
		}
	}
	if news.all {
		for uid, p := range l.pods {
			if !present[uid] {
				l.leave(p, now)
			}
		}
	}
}

func (l *podLog) leave(p *podTimes, now time.Time) {
	if !p.gone.IsZero() {
		return
	}
	if p.gone = now; p.stopping.IsZero() {
		p.stopping = now
	}
	l.line("  pod " + p.name + " is gone")
}

// times returns those of the first pod of this name to stop. A namesake that took its place is another pod.
func (l *podLog) times(name string) (found podTimes) {
	for _, p := range l.pods {
		if p.name == name && !p.stopping.IsZero() && (found.stopping.IsZero() || p.stopping.Before(found.stopping)) {
			found = *p
		}
	}
	return found
}

// catchUp takes the news that is on its way: the record can tell of a run's end before the pods' watch does.
func (l *podLog) catchUp() {
	const quiet = 100 * time.Millisecond
	for limit := time.After(10 * quiet); ; {
		select {
		case news := <-l.news:
			l.take(news)
		case <-time.After(quiet):
			return
		case <-limit:
			return
		}
	}
}
