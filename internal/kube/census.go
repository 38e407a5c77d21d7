package kube

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// census is how a NodeCache knows which Nodes do not exist.
type census struct {
	// deleted holds the latest deleted UIDs, so that a slow reply cannot bring
	// a Node back. The cache's lock guards it.
	deleted []types.UID

	// One live list serves everybody who asked before it began.
	mu   sync.Mutex
	next *reading
	busy bool
}

type reading struct {
	done chan struct{}
	err  error
}

func (s *census) bury(uid types.UID) {
	const remembered = 512
	if uid != "" && !s.buried(uid) {
		s.deleted = append(s.deleted[max(0, len(s.deleted)-remembered):], uid)
	}
}

func (s *census) buried(uid types.UID) bool { return slices.Contains(s.deleted, uid) }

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
		err = c.recount(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the Node of %s: %w", instance, err)
	}
	return c.Find(instance), nil
}

// recount waits for a list of all Nodes that began after the call. The server
// cannot select by provider ID, so callers share lists.
func (c *NodeCache) recount(ctx context.Context) error {
	s := &c.census
	s.mu.Lock()
	if s.next == nil {
		s.next = &reading{done: make(chan struct{})}
	}
	mine := s.next
	if !s.busy {
		s.busy = true
		go c.count(context.WithoutCancel(ctx))
	}
	s.mu.Unlock()
	select {
	case <-mine.done:
		return mine.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *NodeCache) count(ctx context.Context) {
	s := &c.census
	for {
		s.mu.Lock()
		current := s.next
		s.next, s.busy = nil, current != nil
		s.mu.Unlock()
		if current == nil {
			return
		}
		bounded, cancel := context.WithTimeout(ctx, listTimeout)
		_, current.err = c.client.Nodes().Each(bounded, metav1.ListOptions{}, c.Observe)
		cancel()
		close(current.done)
	}
}
