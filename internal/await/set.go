package await

import (
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Set is the objects that a watch shows.
type Set[T any] struct {
	mu      sync.Mutex
	items   map[types.UID]*T
	deleted map[types.UID]bool
}

// Follow keeps a set up to date for as long as the wait lasts. Strip, which may
// be nil, drops what is not needed of each object. No check runs before the set is filled.
func Follow[T any](w *Wait, r kube.Resource[T], options metav1.ListOptions, strip func(*T)) *Set[T] {
	s := &Set[T]{items: map[types.UID]*T{}, deleted: map[types.UID]bool{}}
	change := func(edit func()) {
		s.mu.Lock()
		edit()
		s.mu.Unlock()
		w.wake()
	}
	w.unlisted.Add(1)
	listed := sync.OnceFunc(func() { w.unlisted.Add(-1) })
	var fault *error
	follower := kube.Follower[T]{
		Strip: strip,
		Replace: func(items []*T) {
			change(func() {
				clear(s.items)
				for _, item := range items {
					s.items[uidOf(item)] = item
				}
				listed()
			})
		},
		Update: func(item *T) { change(func() { s.items[uidOf(item)] = item }) },
		Delete: func(item *T) {
			change(func() {
				delete(s.items, uidOf(item))
				s.deleted[uidOf(item)] = true
			})
		},
		Health: func(err error) {
			if err == nil {
				w.fault.CompareAndSwap(fault, nil)
			} else {
				fault = &err
				w.fault.Store(fault)
			}
			w.wake()
		},
	}
	w.watches.Go(func() { kube.Follow(w.ctx, r, options, follower) })
	return s
}

// Items returns the objects, in no order. They must not be written to.
func (s *Set[T]) Items() []*T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.items))
}

// Created adds an object that the caller has just made, unless the watch was quicker.
func (s *Set[T]) Created(item *T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if uid := uidOf(item); s.items[uid] == nil && !s.deleted[uid] {
		s.items[uid] = item
	}
}

func uidOf(item any) types.UID { return item.(metav1.Object).GetUID() }
