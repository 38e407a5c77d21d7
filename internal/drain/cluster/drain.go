package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

var (
	errDrainOver = errors.New("the drain has stopped")
	errReplaced  = errors.New("another machine has taken the name")
)

// Job is one step's drain of one node.
type Job struct {
	*Shared
	Deps  *deps.Deps
	Call  *engine.Call
	Rules *policy.Rules
}

// supervisor is an action's own part of a drain, which is about the node and not about its pods.
type supervisor interface {
	// deadlines pace the drain.
	deadlines() engine.Deadlines
	// before tells the machine what it must know ahead of a pass. An error ends the drain.
	before(ctx context.Context, d *drain) error
	// after returns when to look again. While it is busy, the drain does not end.
	after(ctx context.Context, d *drain) (wake time.Time, busy bool)
}

// drain is one attempt at a job. One goroutine owns it and its machine: watches, turns and replies reach it through the inbox.
type drain struct {
	Job
	machine  *machine.Machine
	view     view
	reporter *reporter
	inbox    *inbox
	workers  sync.WaitGroup
	// node is as the machine last heard of it.
	node policy.Node
	// relist asks for a list of the pods that does not lag.
	relist   func()
	requests map[types.UID]*podRequests
	steps    map[types.UID]podSteps
}

// Drain empties the node.
func (j Job) Drain(ctx context.Context) (result.Outputs, error) {
	return j.run(ctx, newCordonKeeper(j.Call))
}

// Assist prepares each pod that a remover asks for, until the node is empty.
func (j Job) Assist(ctx context.Context) (result.Outputs, error) {
	return j.run(ctx, newRemoverFollower(j.Call))
}

// CachedNode also reports whether the cache can speak of the Node at all.
func (j Job) CachedNode() (node *corev1.Node, known bool) {
	if j.Deps.Nodes == nil {
		return nil, false
	}
	select {
	case <-j.Deps.Nodes.Synced():
		known = true
	default:
	}
	node = j.Deps.Nodes.Get(j.Call.Node.Name)
	return node, known || node != nil
}

// Node is the state of the job's node.
func (j Job) Node() policy.Node {
	node, known := j.CachedNode()
	return policy.NodeOf(j.Call.Scope, node, known)
}

func (j Job) run(ctx context.Context, s supervisor) (result.Outputs, error) {
	d := &drain{Job: j, inbox: newInbox(), reporter: newReporter(j), requests: map[types.UID]*podRequests{}, steps: map[types.UID]podSteps{}}
	d.view = j.newView(j.Deps.Kube, j.Call, d.inbox)
	defer d.view.close()
	d.machine = machine.New(j.Rules, d.view, timeutil.Earlier(j.Call.Started, time.Now()), s.deadlines())

	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	d.followPods(working)
	if j.Deps.Nodes != nil {
		defer j.Deps.Nodes.Subscribe(d.nodeChanged)()
	}
	cause := d.loop(working, s)
	stop(errDrainOver)
	d.workers.Wait()
	d.inbox.close()
	d.conclude(ctx, cause)

	out := d.machine.Result().Outputs()
	err := d.failure(cause, out)
	if err == nil {
		j.Call.Progress(d.machine.Result().Progress())
	}
	return out, err
}

func (d *drain) nodeChanged(old, current *corev1.Node) {
	if cmp.Or(current, old).Name == d.Call.Node.Name {
		d.inbox.nudge()
	}
}

// loop returns nil once the node is empty, or else why it stopped.
func (d *drain) loop(ctx context.Context, s supervisor) error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for ctx.Err() == nil {
		deadlines := s.deadlines()
		d.node = d.Node()
		d.handle(ctx, machine.DeadlinesMoved{Deadlines: deadlines})
		d.handle(ctx, machine.NodeChanged{Node: d.node})
		if d.node.State == policy.NodeReplaced {
			return engine.Permanent(fmt.Errorf("%w %s: %w", errReplaced, d.Call.Node.Name, engine.ErrLost))
		}
		d.inbox.process()
		if err := s.before(ctx, d); err != nil {
			return err
		}
		commands, wake := d.machine.Advance(time.Now())
		d.carryOut(ctx, commands)
		again, busy := s.after(ctx, d)
		nextLine := d.reporter.progress(d.machine.Result())
		if d.machine.Done() && !busy {
			return nil
		}
		timer.Stop()
		if wake = timeutil.Earlier(wake, timeutil.Earlier(again, nextLine)); !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
		select {
		case <-ctx.Done():
		case <-deadlines.Changed:
		case <-d.inbox.ready:
		case <-timer.C:
		}
	}
	return context.Cause(ctx)
}

// post has the drain's goroutine give the machine an event.
func (d *drain) post(ctx context.Context, event machine.Event) {
	d.inbox.post(func() { d.handle(ctx, event) })
}

func (d *drain) handle(ctx context.Context, event machine.Event) {
	d.carryOut(ctx, d.machine.Handle(time.Now(), event))
}

func (d *drain) carryOut(ctx context.Context, commands []machine.Command) {
	for _, command := range commands {
		switch c := command.(type) {
		case machine.WatchServices:
			d.view.services.join(ctx, c.Namespace)
		case machine.WatchBudgets:
			d.view.budgets.join(ctx, c.Namespace)
		case machine.WatchExtensions:
			d.view.extensions.join(ctx, "")
		case machine.WatchBalancers:
			d.view.balancers.join(ctx, "")
		case machine.ReadHistory:
			d.readHistory(ctx)
		case machine.LeaveBalancers:
			d.workers.Go(func() { d.leaveBalancers(ctx, c.RelyOn) })
		case machine.RejoinBalancers:
			d.workers.Go(func() { d.rejoinBalancers(ctx) })
		case machine.Harmed:
			d.Call.Harm(c.Harm)
		case machine.ListPods:
			d.relist()
		case machine.SetLeaving:
			d.view.services.joined[c.Pod.Namespace].setLeaving(c.Pod, c.Leaving)
		case machine.Queue:
			d.queue(ctx, c)
		case machine.Dequeue:
			d.requests[c.UID].dequeue()
		case machine.Send:
			d.send(ctx, c.Request)
		case machine.Confirm:
			d.workers.Go(func() { d.confirm(ctx, c.Pod) })
		case machine.Warn:
			d.workers.Go(func() {
				d.warn(ctx, c.Pod, c.Warning)
				d.post(ctx, machine.Warned{})
			})
		case machine.TakeSteps:
			d.takeSteps(ctx, c)
		case machine.MoveSteps:
			d.steps[c.UID].move(c.Deadline)
		case machine.StopSteps:
			d.steps[c.UID].stop(c.Cause)
		case machine.Entered:
			d.reporter.entered(ctx, c)
		case machine.Report:
			d.reporter.report(ctx, c)
		}
	}
}

func (d *drain) readHistory(ctx context.Context) {
	if d.Deps.StopTimes != nil {
		d.workers.Go(func() { d.post(ctx, machine.HistoryRead(d.Deps.StopTimes(ctx, d.Deps.Kube))) })
	}
}

// conclude stops the machine, and returns the pods that stay to their Services and budgets.
// Should that fail, the kubelet and the disruption controller do it, only later.
func (d *drain) conclude(ctx context.Context, cause error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	for _, command := range d.machine.Stop(time.Now(), cause) {
		if last, is := command.(machine.Send); is {
			r := d.requestFor(last.Request)
			d.workers.Go(func() { r.perform(ctx) })
		} else {
			d.carryOut(ctx, []machine.Command{command})
		}
	}
	d.workers.Wait()
}

// failure is the step's error, given why its loop stopped.
func (d *drain) failure(cause error, out result.Outputs) error {
	r, node := d.machine.Result(), d.Call.Node.Name
	unrequested := r.Unrequested()
	switch {
	case cause == nil, errors.Is(cause, errReplaced):
		return cause
	case out.Left == 0 && !r.Listed.IsZero() && (unrequested == 0 || errors.Is(cause, engine.ErrLost)):
		// A remover may leave pods to be lost with the node.
		return nil
	case errors.Is(cause, errUncordoned):
		return cause
	case r.Listed.IsZero():
		return fmt.Errorf("listing the pods of node %s: %w: %w", node, cmp.Or(r.WatchError, machine.ErrNoAnswer), cause)
	case unrequested == 0 || errors.Is(cause, engine.ErrLost):
		return r.LeftBehind(node, cause)
	case errors.Is(cause, engine.ErrTimeout):
		return fmt.Errorf("node %s still has %s that nothing asks to evict: %w", node, humanize.Count(unrequested, "pod"), cause)
	}
	// The remover may yet come back for them.
	return cause
}
