package sqs

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// patience is how long the API server may hold up an instance that is ours by its tag.
	patience = 3 * time.Second
	// A live read lists every Node, and a queue may carry the notices of a whole
	// account. So reads are spaced, and an absence is trusted for a while.
	listEvery = 2 * time.Second
	absentFor = 30 * time.Second
)

func (c *consumer) manages(node *corev1.Node) bool {
	return node != nil && c.selector.Matches(labels.Set(node.Labels))
}

// owns decides on an instance that is not in the Node cache, and fills in its group if it learns it.
func (c *consumer) owns(ctx context.Context, n *notice) (bool, error) {
	var synced bool
	select {
	case <-c.deps.Nodes.Synced():
		synced = true
	case <-time.After(patience):
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	if node := c.deps.Nodes.Find(n.InstanceID); node != nil {
		return c.manages(node), nil
	}
	tagged, tagErr := c.tagged(ctx, n)
	switch {
	case tagged && (c.selector.Empty() || !synced):
		// The engine makes sure of the Node before it skips any step.
		return true, nil
	case tagged:
		bounded, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		node, _ := c.confirm(bounded, n.InstanceID) // only a Node that is seen can overrule the tag
		return node == nil || c.manages(node), nil
	case !synced:
		return false, errors.Join(errors.New("the cluster's Nodes have not been listed yet"), tagErr)
	}
	node, err := c.confirm(ctx, n.InstanceID)
	if node != nil {
		return c.manages(node), nil
	}
	return false, errors.Join(err, tagErr)
}

func (c *consumer) tagged(ctx context.Context, n *notice) (bool, error) {
	if c.GroupTag == "" {
		return false, nil
	}
	region, err := c.deps.AWS.In(ctx, n.Region)
	// A group of the same name in another region is not the instance's.
	if err != nil || n.Region != "" && n.Region != region.Name {
		return false, err
	}
	if n.Group == "" {
		if n.Group, err = region.Groups.Of(ctx, n.InstanceID); n.Group == "" {
			return false, err
		}
	}
	return region.Groups.HasTag(ctx, n.Group, c.GroupTag)
}

func (c *consumer) confirm(ctx context.Context, instance string) (*corev1.Node, error) {
	if _, absent := c.absent.Get(instance, absentFor); absent {
		return c.deps.Nodes.Find(instance), nil
	}
	if !timeutil.Sleep(ctx, c.untilList()) {
		return nil, context.Cause(ctx)
	}
	node, err := c.deps.Nodes.Confirm(ctx, instance)
	if node == nil && err == nil {
		c.absent.Put(instance, struct{}{})
	}
	return node, err
}

// untilList gives all who ask within one interval the same moment, so that they share a read.
func (c *consumer) untilList() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.nextList.Before(now) {
		if c.nextList = c.nextList.Add(listEvery); c.nextList.Before(now) {
			c.nextList = now
		}
	}
	return c.nextList.Sub(now)
}
