package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// deletedUIDs are the latest Nodes to be deleted, so that a slow reply cannot bring one back.
type deletedUIDs []types.UID

func (d *deletedUIDs) add(uid types.UID) {
	const remembered = 512
	if uid != "" && !slices.Contains(*d, uid) {
		*d = append((*d)[max(0, len(*d)-remembered):], uid)
	}
}

// Confirm is Find, but it returns nil only after a live read has shown that
// the instance has no Node.
func (c *NodeCache) Confirm(ctx context.Context, instance string) (*corev1.Node, error) {
	if node := c.Find(instance); node != nil {
		return node, nil
	}
	var err error
	if c.only != "" {
		_, err = c.Reread(ctx, c.only)
	} else {
		// The server cannot select by provider ID, so callers share a list of all Nodes.
		_, err = c.lists.Do(ctx, struct{}{})
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the Node of %s: %w", instance, err)
	}
	return c.Find(instance), nil
}

func (c *NodeCache) listAll(ctx context.Context, _ struct{}, _ []struct{}) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	return c.client.Nodes().Each(ctx, metav1.ListOptions{}, c.Observe)
}
