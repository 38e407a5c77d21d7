package elb

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// restFor keeps a small account from being read at the full rate for nothing.
	restFor      = time.Minute
	renewTagsAge = 10 * time.Minute
)

// warm keeps a controller's index fresh. AWS cannot say where an instance is
// registered, and reading hundreds of target groups would use up a spot notice.
func warm(ctx context.Context, d *deps.Deps, indexes *regionIndexes, c config) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { d.AWS.Warm(ctx) })
	if d.Role != engine.Controller || c.RefreshRate <= 0 {
		return
	}
	region, err := d.AWS.Await(ctx)
	for err != nil && timeutil.Sleep(ctx, restFor) {
		region, err = d.AWS.Await(ctx)
	}
	if err != nil {
		return
	}
	for _, x := range indexes.of(region, c) {
		running.Go(func() { x.keepFresh(ctx, c) })
	}
}

func (x *index) keepFresh(ctx context.Context, c config) {
	x.mu.Lock()
	x.refresh.SetLimit(max(x.refresh.Limit(), rate.Limit(c.RefreshRate)))
	x.mu.Unlock()
	// Until the Nodes are known, no target group could be seen to serve the cluster.
	if x.nodes != nil {
		select {
		case <-x.nodes.Synced():
		case <-ctx.Done():
		}
	}
	for warned := false; ctx.Err() == nil; {
		began := time.Now()
		err := x.sweep(ctx, c)
		if err != nil && !warned && ctx.Err() == nil {
			x.log.Warn("cannot refresh the index of load balancers", "type", x.kind, "error", err)
		}
		warned = err != nil
		timeutil.Sleep(ctx, time.Until(began.Add(restFor)))
	}
}

// sweep reads each balancer in scope once, the stalest first.
func (x *index) sweep(ctx context.Context, c config) error {
	began := time.Now()
	if err := x.refresh.Wait(ctx); err != nil {
		return err
	}
	if _, err := x.lists.Do(ctx, struct{}{}, began.Add(-restFor/2)); err != nil {
		return err
	}
	if err := x.renewTags(ctx, c); err != nil || x.kind == classicType {
		// The list of classic load balancers has their instances, so they need no reading.
		return err
	}
	// Pods come and go too fast for an index of their addresses.
	groups := slices.DeleteFunc(x.knownInScope(c), func(b balancer) bool { return b.ip })
	slices.SortStableFunc(groups, func(a, b balancer) int { return x.lastReading(a.id).at.Compare(x.lastReading(b.id).at) })
	var failure error
	for _, b := range groups {
		since := began.Add(-restFor / 2)
		if x.lastReading(b.id).at.After(since) {
			continue
		}
		if err := x.refresh.Wait(ctx); err != nil {
			return err
		}
		if _, err := x.read(ctx, b.id, since); err != nil {
			if retry, _ := engine.Retryable(err); !retry {
				return err
			}
			failure = err
		}
	}
	return failure
}

func (x *index) renewTags(ctx context.Context, c config) error {
	if len(c.Tags) == 0 {
		return nil
	}
	for ids := range slices.Chunk(x.untagged(time.Now().Add(-renewTagsAge)), tagsPerCall) {
		if err := x.refresh.Wait(ctx); err != nil {
			return err
		}
		if err := x.readTags(ctx, ids); err != nil {
			return err
		}
	}
	return nil
}
