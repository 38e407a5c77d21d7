package kube

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// Follower receives what [Follow] sees, from one goroutine. It owns the objects
// that it is given. Any member may be nil.
type Follower[T any] struct {
	// Strip drops what is not needed from each object, as soon as it is read.
	Strip func(*T)
	// Replace gives all the objects there are: at first, and whenever changes may have been missed.
	Replace func([]*T)
	// Update gives a new or changed object, and Delete one that is gone or no longer selected.
	Update, Delete func(*T)
	// Health gives the error of each failed try, and nil when a watch is open.
	Health func(error)

	// cache is set for a follower that runs for as long as the process does.
	cache *NodeCache
}

// Follow lists the objects that the options' selectors match, then watches
// them until ctx ends. A dropped watch is resumed where it stopped. Unlike an
// informer it never backs off past a second, since an outage may end inside a
// notice, and it never holds a whole unstripped list. See [NodeCache.Run] for how that differs.
func Follow[T any](ctx context.Context, r Resource[T], options metav1.ListOptions, f Follower[T]) {
	version, failures := "", 0
	for ctx.Err() == nil {
		var err error
		if version == "" {
			version, err = f.list(ctx, r, options)
		}
		began, lifetime := time.Now(), (30*time.Minute + rand.N(20*time.Minute)).Truncate(time.Second)
		if err == nil {
			version, err = f.watch(ctx, r, options, version, lifetime)
		}
		switch {
		case ctx.Err() != nil:
			return
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
			apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			version = ""
		case err != nil:
			give(f.Health, err)
		}
		if f.cache != nil && (err != nil || time.Since(began) < lifetime) {
			version = ""
		}
		if err == nil && time.Since(began) > time.Second {
			failures = 0
			continue
		}
		if f.cache != nil {
			f.cache.rest(ctx, failures, err)
		} else {
			timeutil.Sleep(ctx, timeutil.Backoff(failures, time.Second))
		}
		failures++
	}
}

func (f Follower[T]) list(ctx context.Context, r Resource[T], options metav1.ListOptions) (string, error) {
	var items []*T
	if f.cache != nil {
		f.cache.listing = f.cache.beginRead()
		defer f.cache.endRead(f.cache.listing)
	}
	version, err := r.Each(ctx, options, func(item *T) {
		give(f.Strip, item)
		items = append(items, item)
	})
	if err == nil {
		give(f.Replace, items)
	}
	return version, err
}

// watch returns the last version that it saw.
func (f Follower[T]) watch(ctx context.Context, r Resource[T], options metav1.ListOptions, version string, lifetime time.Duration) (string, error) {
	// The server ends the watch; our own limit is for a server that has hung.
	ctx, cancel := context.WithTimeout(trace.ContextWithSpan(ctx, nil), lifetime+time.Minute)
	defer cancel()
	options.ResourceVersion, options.AllowWatchBookmarks = version, true
	options.Limit, options.TimeoutSeconds = 0, new(int64(lifetime.Seconds()))
	unanswered := time.AfterFunc(callTimeout, cancel)
	stream, err := r.Watch(ctx, options)
	if !unanswered.Stop() && err != nil {
		err = fmt.Errorf("no answer to a watch of %s within %s", r.name, callTimeout)
	}
	if err != nil {
		return version, err
	}
	defer stream.Stop()
	give(f.Health, nil)
	for change := range stream.ResultChan() {
		if change.Type == watch.Error {
			return version, apierrors.FromObject(change.Object)
		}
		item, ok := any(change.Object).(*T)
		if !ok {
			continue
		}
		version = change.Object.(metav1.Object).GetResourceVersion()
		switch change.Type {
		case watch.Added, watch.Modified:
			give(f.Strip, item)
			give(f.Update, item)
		case watch.Deleted:
			give(f.Strip, item)
			give(f.Delete, item)
		}
	}
	return version, nil
}

func give[T any](to func(T), v T) {
	if to != nil {
		to(v)
	}
}
