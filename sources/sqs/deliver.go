package sqs

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// lookUpFor bounds how long a message is kept while its owner cannot be told.
// It then reappears, so that a dead-letter policy can end it.
const lookUpFor = 2 * time.Minute

// deliver tells the sink at once what it can, and returns a function that does the rest and waits for the notice's fate.
func (c *consumer) deliver(n notice) func(context.Context) fate {
	if n.reservation != "" {
		return func(ctx context.Context) fate { return c.deliverToBlock(ctx, n) }
	}
	// Withdrawals skip the ownership check, since another cluster's instance has no run here.
	var ended <-chan struct{}
	switch {
	case n.verb == withdrawn:
		ended = c.sink.Withdraw(n.Event)
	case n.verb == running, n.Type == engine.LifecycleLaunch:
		if !c.overtaken(n) {
			c.back.Put(n.InstanceID, n.NoticeTime)
		}
		ended = c.sink.Back(n.InstanceID, n.NoticeTime)
	}
	node := c.deps.Nodes.Find(n.InstanceID)
	hook := n.Attributes[awsx.AttrHook]
	switch {
	case n.verb != announced && c.manages(node):
		return after(finished, ended)
	case n.verb != announced:
		return after(foreign, ended)
	case n.Type == engine.InstanceStateChange && c.overtaken(n):
		return after(finished)
	case hook != "" && len(c.HookNames) > 0 && !slices.Contains(c.HookNames, hook):
		c.deps.Log.Debug("a lifecycle hook is not in hookNames", "instance", n.InstanceID, "group", n.Group, "hook", hook)
		return after(foreign, ended)
	case c.manages(node) && n.Type == engine.LifecycleTerminate && time.Since(n.NoticeTime) > promptWithin:
		return func(ctx context.Context) fate {
			if !c.backInService(ctx, n) {
				return c.announce(n, true, ended)(ctx)
			}
			c.deps.Log.Warn("ignoring a stale notice: the instance is in service", "instance", n.InstanceID, "event", n.Type, "noticeTime", n.NoticeTime)
			c.deps.Reporter.Stale(n.Event)
			return finished
		}
	case node != nil:
		return c.announce(n, c.manages(node), ended)
	}
	return func(ctx context.Context) fate {
		for failures, began := 1, time.Now(); ; failures++ {
			ours, err := c.owns(ctx, &n)
			if err == nil {
				return c.announce(n, ours, ended)(ctx)
			}
			if failures == 1 && ctx.Err() == nil {
				c.deps.Log.Warn("cannot tell yet whether an instance is ours", "instance", n.InstanceID, "event", n.Type, "error", err)
			}
			if !c.deps.LeaseValid() || time.Since(began) > lookUpFor || !timeutil.Sleep(ctx, timeutil.Backoff(failures, awsx.LongestBackoff)) {
				return undecided
			}
		}
	}
}

// deliverToBlock gives the notice to each Node in the reservation.
func (c *consumer) deliverToBlock(ctx context.Context, n notice) fate {
	var instances []string
	region, err := c.deps.AWS.In(ctx, n.Region)
	if err == nil {
		instances, err = region.EC2.InReservation(ctx, n.reservation)
	}
	if err != nil {
		c.deps.Log.Warn("cannot list the instances of a Capacity Block that is ending", "reservation", n.reservation, "error", err)
		return undecided
	}
	var outcomes []func(context.Context) fate
	for _, n.InstanceID = range instances {
		outcomes = append(outcomes, c.announce(n, c.manages(c.deps.Nodes.Find(n.InstanceID)), nil))
	}
	result := finished
	for _, outcome := range outcomes {
		result = max(result, outcome(ctx))
	}
	return result
}

// promptWithin is the age up to which a hook's message is believed without a look-up.
const promptWithin = time.Minute

// backInService reports whether a hook's message is a replay: its instance went to the warm pool, say, and has returned.
func (c *consumer) backInService(ctx context.Context, n notice) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var member awsx.Member
	region, err := c.deps.AWS.In(ctx, n.Region)
	if err == nil {
		member, err = region.Groups.Member(ctx, n.InstanceID)
	}
	if err != nil {
		// No hook waits longer than this for its first heartbeat.
		return time.Since(n.NoticeTime) > 2*time.Hour
	}
	return member.State == "InService" || member.State == "Standby" || strings.HasPrefix(member.State, "Pending")
}

// overtaken reports whether the instance was seen running after the notice. SQS does not keep order.
func (c *consumer) overtaken(n notice) bool {
	at, ok := c.back.Get(n.InstanceID, 24*time.Hour)
	return ok && at.After(n.NoticeTime)
}

func (c *consumer) announce(n notice, ours bool, ended <-chan struct{}) func(context.Context) fate {
	var recorded <-chan struct{}
	if ours {
		recorded = c.sink.Notify(n.Event)
	}
	// Also without a Node: it may have been deleted while a run was under way.
	if n.off() {
		c.sink.Gone(n.InstanceID)
	}
	if !ours {
		c.deps.Log.Debug("a notice is for an instance that is not ours", "instance", n.InstanceID, "event", n.Type)
		return after(foreign, ended)
	}
	return func(ctx context.Context) fate {
		result := after(finished, ended, recorded)(ctx)
		if result == finished && c.Shared && c.mayBeAnothersHook(ctx, n) {
			return foreign
		}
		return result
	}
}

// mayBeAnothersHook is true of a hook of EKS, and of one of several unnamed hooks. The node is
// drained, since it is leaving either way, but the hook's owner needs the message.
func (c *consumer) mayBeAnothersHook(ctx context.Context, n notice) bool {
	if n.Attributes[awsx.AttrHook] == "" || len(c.HookNames) > 0 {
		return false
	}
	region, err := c.deps.AWS.In(ctx, n.Region)
	if err != nil || awsx.OfEKS(n.Attributes[awsx.AttrHook]) {
		return true
	}
	hooks, err := region.Groups.Hooks(ctx, n.Group)
	return err != nil || len(awsx.Unclaimed(awsx.HooksFor(hooks, n.Type))) > 1
}

// after gives a fate once each channel that is not nil has been closed.
func after(result fate, signals ...<-chan struct{}) func(context.Context) fate {
	return func(ctx context.Context) fate {
		for _, signal := range signals {
			if signal == nil {
				continue
			}
			select {
			case <-signal:
			case <-ctx.Done():
				return undecided
			}
		}
		return result
	}
}
