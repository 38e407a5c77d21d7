package aws

import (
	"cmp"
	"slices"
	"time"
)

// The transitions of a hook.
const (
	Launching   = "autoscaling:EC2_INSTANCE_LAUNCHING"
	Terminating = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// Group is an Auto Scaling group.
type Group struct {
	Name  string
	Tags  map[string]string
	Hooks []Hook
	// Instances are in service from the start.
	Instances []string
	// DrainFor is how long an instance is Terminating before its hooks begin, as when attached load balancers drain.
	DrainFor time.Duration
	// ActiveAfter is how long after its message a lifecycle action is still not found.
	ActiveAfter time.Duration
	// HealthCheck is EC2 unless it is set, as to ELB.
	HealthCheck string
}

// Hook is a lifecycle hook. Only its name is required.
type Hook struct {
	Name string
	// The defaults are Terminating and ABANDON.
	Transition, DefaultResult string
	// Timeout is the heartbeat timeout, by default an hour. It may be below AWS's least of 30 s, to keep a test short.
	Timeout time.Duration
	// Queue gets the hook's messages: through EventBridge, or straight from Auto Scaling if Direct.
	Queue  *Queue
	Direct bool
}

func (h Hook) globalTimeout() time.Duration { return min(100*h.Timeout, 48*time.Hour) }

// Action is one hook's hold on one instance.
type Action struct {
	Hook, Token string
	Started     time.Time
	Heartbeats  []time.Time
	// Result and Ended are set once it is over. TimedOut and Skipped say that nobody
	// completed it; the latter because another hook was abandoned.
	Result            string
	Ended             time.Time
	TimedOut, Skipped bool
}

type instance struct {
	id, state string
	group     *Group
	actions   []*action
}

type action struct {
	Action
	hook  Hook
	timer *time.Timer
}

// AddGroup makes a group.
func (c *Cloud) AddGroup(g Group) {
	g.Hooks = slices.Clone(g.Hooks)
	for i := range g.Hooks {
		h := &g.Hooks[i]
		h.Transition, h.DefaultResult, h.Timeout = cmp.Or(h.Transition, Terminating), cmp.Or(h.DefaultResult, "ABANDON"), cmp.Or(h.Timeout, time.Hour)
	}
	c.locked(func() { c.groups[g.Name] = &g })
	c.AddInstances(g.Name, g.Instances...)
}

// AddInstances puts instances into service without running a hook.
func (c *Cloud) AddInstances(group string, ids ...string) {
	c.locked(func() {
		for _, id := range ids {
			c.instances[id] = &instance{id: id, state: "InService", group: c.groups[group]}
		}
	})
}

// Launch adds an instance, which waits for the group's launch hooks.
func (c *Cloud) Launch(group, id string) {
	c.locked(func() {
		c.instances[id] = &instance{id: id, group: c.groups[group]}
		c.hold(c.instances[id], Launching)
	})
}

// Terminate scales in an instance of a group, which waits for the group's termination hooks.
func (c *Cloud) Terminate(id string) { c.locked(func() { c.terminate(c.instances[id]) }) }

// OnGone has a function called, in a goroutine of its own, for each instance that reaches Terminated.
func (c *Cloud) OnGone(gone func(instance string)) { c.locked(func() { c.onGone = gone }) }

// State returns an instance's lifecycle state, such as InService, Terminating:Wait or Terminated.
func (c *Cloud) State(id string) (state string) {
	c.locked(func() {
		if in := c.instances[id]; in != nil {
			state = in.state
		}
	})
	return state
}

// Actions returns an instance's lifecycle actions, in the order in which they began.
func (c *Cloud) Actions(id string) (actions []Action) {
	c.locked(func() {
		if in := c.instances[id]; in != nil {
			for _, a := range in.actions {
				actions = append(actions, a.Action)
			}
		}
	})
	return actions
}

func (c *Cloud) terminate(in *instance) {
	in.skipHooks()
	if in.state = "Terminating"; in.group.DrainFor == 0 {
		c.hold(in, Terminating)
		return
	}
	time.AfterFunc(in.group.DrainFor, func() { c.locked(func() { c.hold(in, Terminating) }) })
}

func (c *Cloud) hold(in *instance, transition string) {
	in.state = map[string]string{Launching: "Pending:Wait", Terminating: "Terminating:Wait"}[transition]
	for _, hook := range in.group.Hooks {
		if hook.Transition != transition {
			continue
		}
		a := &action{Action: Action{Hook: hook.Name, Token: c.uuid(), Started: time.Now()}, hook: hook}
		a.timer = time.AfterFunc(hook.Timeout, func() {
			c.locked(func() {
				if a.Result == "" {
					a.TimedOut = true
					c.end(in, a, hook.DefaultResult)
				}
			})
		})
		in.actions = append(in.actions, a)
		notice := Lifecycle{Instance: in.id, Group: in.group.Name, Hook: hook.Name, Token: a.Token, Transition: transition}
		if hook.Queue != nil && hook.Direct {
			hook.Queue.send(notice.Direct())
		} else if hook.Queue != nil {
			hook.Queue.send(notice.EventBridge())
		}
	}
	c.proceed(in)
}

func (a *action) heartbeat() {
	a.Heartbeats = append(a.Heartbeats, time.Now())
	a.timer.Reset(min(a.hook.Timeout, time.Until(a.Started.Add(a.hook.globalTimeout()))))
}

func (a *action) stop(result string) {
	a.Result, a.Ended = result, time.Now()
	a.timer.Stop()
}

func (c *Cloud) end(in *instance, a *action, result string) {
	a.stop(result)
	if result == "ABANDON" && a.hook.Transition == Launching {
		c.terminate(in)
		return
	}
	if result == "ABANDON" {
		in.skipHooks()
	}
	c.proceed(in)
}

func (in *instance) skipHooks() {
	for _, a := range in.actions {
		if a.Result == "" {
			a.Skipped = true
			a.stop("ABANDON")
		}
	}
}

// proceed moves an instance on once no hook holds it.
func (c *Cloud) proceed(in *instance) {
	switch {
	case slices.ContainsFunc(in.actions, func(a *action) bool { return a.Result == "" }):
	case in.state == "Pending:Wait":
		in.state = "InService"
	default:
		if in.state = "Terminated"; c.onGone != nil {
			go c.onGone(in.id)
		}
	}
}
