package sqs

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	// hideFor is short, so that a message which a dead leader had soon reaches the next.
	hideFor     = 10 * time.Second
	extendEvery = 3 * time.Second
	// junkReceives is how often an unreadable message is delivered on a queue with no dead-letter policy.
	junkReceives = 3
)

// fate is what becomes of a message. Of those of its notices, the greatest rules.
type fate int

const (
	// finished: all that it says is recorded, or it says nothing.
	finished fate = iota
	// foreign: it is about an instance or a hook that is not ours.
	foreign
	// undecided: it is left to reappear.
	undecided
)

// handle never blocks. What needs no look-up reaches the sink before it
// returns, in the order of arrival.
func (c *consumer) handle(ctx context.Context, m message, body string) {
	notices, err := parse(body, m.sent)
	if err != nil {
		c.reportJunk(m, len(body), err)
		c.workers.Go(func() { c.settleJunk(ctx, m, c.drop(m.id)) })
		return
	}
	outcomes := make([]func(context.Context) fate, len(notices))
	for i, n := range notices {
		outcomes[i] = c.deliver(n)
	}
	c.workers.Go(func() {
		result := c.await(ctx, m, outcomes)
		if len(notices) == 0 {
			c.deps.Log.Debug("a message calls for nothing", "message", m.id)
		}
		c.settle(ctx, m, c.drop(m.id), result)
	})
}

// await keeps the message hidden until each of its notices has a fate.
func (c *consumer) await(ctx context.Context, m message, outcomes []func(context.Context) fate) fate {
	var extending, deciding sync.WaitGroup
	inHand, stop := context.WithCancel(ctx)
	extending.Go(func() { c.keepHidden(inHand, m) })
	fates := make([]fate, len(outcomes))
	for i, outcome := range outcomes {
		deciding.Go(func() { fates[i] = outcome(ctx) })
	}
	deciding.Wait()
	stop()
	extending.Wait()
	result := finished
	for _, each := range fates {
		result = max(result, each)
	}
	return result
}

func (c *consumer) keepHidden(ctx context.Context, m message) {
	for warned := false; timeutil.Sleep(ctx, extendEvery); {
		// Another replica may lead by now, and it has to see the message.
		if c.deps.DryRun || !c.deps.LeaseValid() {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, extendEvery)
		err := c.queue.hide(attempt, c.receipt(m.id), hideFor)
		cancel()
		if err != nil && !warned && ctx.Err() == nil {
			c.deps.Log.Warn("cannot keep a message hidden, so it may be delivered again", "message", m.id, "error", err)
			warned = true
		}
	}
}

func (c *consumer) settle(ctx context.Context, m message, receipt string, result fate) {
	var err error
	switch {
	case c.deps.DryRun, result == undecided, ctx.Err() != nil:
	case result == foreign && c.Shared && time.Since(m.sent) < c.ReleaseFor:
		// The pause grows, since each delivery spends one of the message's attempts and its owner may be down.
		err = c.queue.hide(ctx, receipt, min(time.Duration(1+m.receives/5)*time.Second, hideFor))
	default:
		err = c.queue.delete(ctx, receipt)
	}
	if err != nil && ctx.Err() == nil {
		c.deps.Log.Warn("cannot delete or release a message, so it will be delivered again", "message", m.id, "error", err)
	}
}

func (c *consumer) reportJunk(m message, size int, why error) {
	if _, seen := c.junkSeen.Get(m.id, 24*time.Hour); seen {
		return
	}
	c.junkSeen.Put(m.id, struct{}{})
	c.deps.Health.Malformed(name)
	c.deps.Log.Warn("ignoring a message that cannot be read", "message", m.id, "bytes", size, "error", why)
}

// settleJunk leaves an unreadable message to the dead-letter policy, and deletes it only where there is none.
func (c *consumer) settleJunk(ctx context.Context, m message, receipt string) {
	switch {
	case c.Shared && time.Since(m.sent) < c.ReleaseFor:
		c.settle(ctx, m, receipt, foreign)
	case m.receives >= junkReceives && c.lacksDeadLetters(ctx):
		c.settle(ctx, m, receipt, finished)
	case strings.HasSuffix(c.QueueURL, ".fifo") && !c.deps.DryRun:
		// While hidden it blocks the messages behind it. If this fails it reappears by itself.
		_ = c.queue.hide(ctx, receipt, time.Second)
	}
}

func (c *consumer) lacksDeadLetters(ctx context.Context) bool {
	if has, ok := c.deadLetters.Get(struct{}{}, time.Minute); ok {
		return !has
	}
	has, err := c.hasDeadLetters(ctx, c.region)
	if err != nil {
		has = true
		if ctx.Err() == nil {
			c.deps.Log.Warn("unreadable messages stay in the queue, as it may have a dead-letter policy", "error", err)
		}
	}
	c.deadLetters.Put(struct{}{}, has)
	return !has
}
