package elb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// tagsUsableFor is how old the tags that a step goes by may be. The controller renews them sooner.
const tagsUsableFor = time.Hour

type tagging struct {
	at   time.Time
	tags map[string]string
}

// inScope returns the balancers that the settings select, from a list made after since.
func (x *index) inScope(ctx context.Context, c config, since time.Time) ([]balancer, error) {
	if _, err := x.lists.Do(ctx, struct{}{}, since); err != nil {
		return nil, fmt.Errorf("listing load balancers of type %s: %w", x.kind, err)
	}
	if len(c.Tags) > 0 {
		if _, err := x.taggings.Do(ctx, struct{}{}, time.Now().Add(-tagsUsableFor)); err != nil {
			return nil, fmt.Errorf("reading the tags of load balancers of type %s: %w", x.kind, err)
		}
	}
	return x.knownInScope(c), nil
}

// knownInScope makes no call.
func (x *index) knownInScope(c config) []balancer {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(x.balancers), func(b balancer) bool {
		return b.ip && !c.PodIPs || !c.names(b) && !c.matches(x.tags[b.id].tags)
	})
}

func (x *index) listNow(ctx context.Context, _ struct{}, since []time.Time) (struct{}, error) {
	x.mu.Lock()
	listed := x.listed
	x.mu.Unlock()
	if listed.After(latest(since)) {
		return struct{}{}, nil
	}
	var all []balancer
	began, exists := time.Now(), map[string]bool{}
	for marker, more := (*string)(nil), true; more; more = aws.ToString(marker) != "" {
		var page []balancer
		err := x.quota.read(ctx)
		if err == nil {
			page, marker, err = x.api.list(ctx, marker)
		}
		if err != nil {
			return struct{}{}, err
		}
		all = append(all, page...)
	}
	for _, b := range all {
		exists[b.id] = true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.balancers, x.listed = all, began
	maps.DeleteFunc(x.tags, func(id string, _ tagging) bool { return !exists[id] })
	maps.DeleteFunc(x.readings, func(id string, _ reading) bool { return !exists[id] })
	return struct{}{}, nil
}

func (x *index) untagged(since time.Time) (ids []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, b := range x.balancers {
		if !x.tags[b.id].at.After(since) {
			ids = append(ids, b.id)
		}
	}
	return ids
}

func (x *index) tagNow(ctx context.Context, _ struct{}, since []time.Time) (struct{}, error) {
	for ids := range slices.Chunk(x.untagged(latest(since)), tagsPerCall) {
		if err := x.readTags(ctx, ids); err != nil {
			return struct{}{}, err
		}
	}
	return struct{}{}, nil
}

func (x *index) readTags(ctx context.Context, ids []string) error {
	if err := x.quota.read(ctx); err != nil {
		return err
	}
	tags, err := x.api.tags(ctx, ids)
	x.mu.Lock()
	defer x.mu.Unlock()
	if err != nil {
		if balancerGone(err) {
			// The next attempt needs a list without it.
			x.listed = time.Time{}
		}
		return err
	}
	for _, id := range ids {
		x.tags[id] = tagging{time.Now(), tags[id]}
	}
	return nil
}
