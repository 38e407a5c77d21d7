package cluster

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/gate"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// watch is the part that all the watches have in common. Its mutex guards the whole watch.
type watch struct {
	stop      func()
	evictions *gate.Gate

	mu        sync.Mutex
	list      machine.List
	listeners map[*inbox]struct{}
	// nudgeDue is set while a nudge of the listeners is put off.
	nudgeDue bool
}

func (w *watch) common() *watch { return w }

// change applies an edit, and has every drain that uses the watch look again.
func (w *watch) change(apply func()) {
	// In a storm a watch changes hundreds of times a second, and each drain that it wakes goes through all of its pods.
	const fewListeners, nudgeManyAfter = 16, 200 * time.Millisecond
	w.mu.Lock()
	defer w.mu.Unlock()
	apply()
	switch {
	case len(w.listeners) <= fewListeners:
		w.nudge()
	case !w.nudgeDue:
		w.nudgeDue = true
		time.AfterFunc(nudgeManyAfter, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.nudgeDue = false
			w.nudge()
		})
	}
}

// polled calls store for the result of a list, unless that failed and an earlier result stands.
func (w *watch) polled(err error, store func()) {
	w.change(func() {
		if err == nil || !w.list.Listed {
			store()
			w.list = machine.List{Listed: true, Err: err}
		}
	})
}

func (w *watch) nudge() {
	for listener := range w.listeners {
		listener.nudge()
	}
}

type namespaceWatch interface {
	common() *watch
	follow(ctx context.Context, client *kube.Client, namespace string)
}

// watches has one watch for each namespace in which some drain of this process needs one.
type watches[W namespaceWatch] struct {
	create func() W

	mu          sync.Mutex
	byNamespace map[string]W
}

// subscriptions are the watches of one kind that one drain uses.
type subscriptions[W namespaceWatch] struct {
	shared    *watches[W]
	client    *kube.Client
	evictions *gate.Gate
	listener  *inbox
	joined    map[string]W
}

// join subscribes to a namespace's watch, and starts it if no drain has.
func (s subscriptions[W]) join(ctx context.Context, namespace string) {
	if _, ok := s.joined[namespace]; ok {
		return
	}
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	w, running := s.shared.byNamespace[namespace]
	if !running {
		w = s.shared.create()
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var following sync.WaitGroup
		w.common().evictions = s.evictions
		w.common().listeners = map[*inbox]struct{}{}
		w.common().stop = func() {
			cancel()
			following.Wait()
		}
		following.Go(func() { w.follow(ctx, s.client, namespace) })
		s.shared.byNamespace[namespace] = w
	}
	common := w.common()
	common.mu.Lock()
	defer common.mu.Unlock()
	common.listeners[s.listener] = struct{}{}
	s.joined[namespace] = w
	// It may have its list already.
	s.listener.nudge()
}

// close stops the watches that no other drain uses.
func (s subscriptions[W]) close() {
	for namespace, joined := range s.joined {
		w := joined.common()
		s.shared.mu.Lock()
		w.mu.Lock()
		delete(w.listeners, s.listener)
		last := len(w.listeners) == 0
		w.mu.Unlock()
		if last {
			delete(s.shared.byNamespace, namespace)
		}
		s.shared.mu.Unlock()
		if last {
			w.stop()
		}
	}
}

func (w *watches[W]) subscribe(client *kube.Client, evictions *gate.Gate, listener *inbox) subscriptions[W] {
	return subscriptions[W]{w, client, evictions, listener, map[string]W{}}
}

// follow is [kube.Follow] for a caller with seconds to live: it starts afresh
// if the list, or the watch after it, has not been served in a short while.
// One that is throttled narrows the evictions, which would otherwise crowd out the lists of other agents.
func follow[T any](ctx context.Context, evictions *gate.Gate, r kube.Resource[T], options metav1.ListOptions, f kube.Follower[T]) {
	for patience := 4 * time.Second; ctx.Err() == nil; patience = min(2*patience, 30*time.Second) {
		try, giveUp := context.WithCancel(ctx)
		timer := time.AfterFunc(patience, giveUp)
		var failure error
		watched := f
		watched.Replace = func(all []*T) {
			timer.Reset(patience)
			f.Replace(all)
		}
		watched.Health = func(err error) {
			failure = err
			if err == nil {
				timer.Stop()
			}
			if isThrottling(err) {
				evictions.Throttled()
			}
			f.Health(err)
		}
		kube.Follow(try, r, options, watched)
		timer.Stop()
		giveUp()
		if failure == nil && ctx.Err() == nil {
			f.Health(machine.ErrNoAnswer)
		}
	}
}
