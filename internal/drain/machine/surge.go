package machine

import (
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/budgets"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// This file starts a pod's replacement ahead of its eviction. That is a request, which several stages may have for the pod.

// surge is what the requests for a pod's replacement have found, besides what is in its result.
type surge struct {
	// needless says that one was on its way when the pod was still waiting for its wave.
	needless bool
	failures int
	retryAt  time.Time
}

// awaitSurge asks for the replacement of a pod that nothing else would bring one for in time.
func (m *Machine) awaitSurge(p *pod) (d decision, asks bool) {
	if !m.maySurge(p) || len(m.lastOf(p)) == 0 && m.closedBudget(p) == nil {
		return d, false
	}
	if p.surge.retryAt.After(m.now) {
		return wait(p.reasonWhileRequesting(), p.surge.retryAt), true
	}
	return decision{op: Surge}, true
}

func (m *Machine) maySurge(p *pod) bool {
	if p.Surge != (result.Surge{}) || m.node.paused || !m.nodeIsAlive() {
		return false
	}
	return m.rules.MaySurge(p.Object) && placement.Ready(p.Object) && m.pin(p) == ""
}

// closedBudget is the pod's budget if only a pod more than its replicas can open that.
func (m *Machine) closedBudget(p *pod) *budgets.Budget {
	if !p.refusedByBudget() && m.evictor.hearsRefusals || m.mustForce(p) {
		return nil
	}
	advice, _ := m.view.Budgets(p.Object)
	b := advice.Sole()
	if b == nil || advice.Open || advice.Exempt != "" {
		return nil
	}
	// The replacement of another of its pods makes it look as if it had one to spare.
	if b.OpensWithSurge() || slices.Contains(m.watches.surgedBudgets, b.Title()) {
		return b
	}
	return nil
}

// awaitBudgetList is for an evictor that would not hear of a budget that never opens.
func (m *Machine) awaitBudgetList(p *pod) (d decision, waits bool) {
	if m.evictor.hearsRefusals || !m.maySurge(p) {
		return d, false
	}
	_, list := m.view.Budgets(p.Object)
	until := p.since.Add(watchLag)
	return wait(result.ForRequest, until), !list.Listed && list.Err == nil && !m.reached(until)
}

func (m *Machine) surgeRequest(p *pod, r Request) Request {
	if b := m.closedBudget(p); b != nil {
		m.watches.surgedBudgets = append(m.watches.surgedBudgets, b.Title())
	} else {
		r.LastOf = m.lastOf(p)
	}
	return r
}

func (m *Machine) surgeAnswered(p *pod, reply Reply) {
	const pause = time.Second
	mostFailures := 3
	// An API server that stalls has refused nothing.
	if reply.Unsure {
		mostFailures = 10
	}
	inServing := p.stage.name() == Serving
	switch {
	case reply.Gone:
		p.Exited = true
	case len(reply.Awaited) > 0 && inServing:
		m.keepServing(p, reply.Awaited, reply.Uncreated)
	case len(reply.Awaited) > 0:
		p.surge.needless = true
	case reply.Accepted:
		p.Surge.Started = m.now
		m.issue(Report{What: Surged, Pod: &p.Pod})
		if last := m.lastOf(p); inServing && len(last) > 0 {
			m.keepServing(p, last, true)
		}
	case reply.WhyNot != "":
		p.Surge.WhyNot = reply.WhyNot
	default:
		p.surge.failures++
		p.surge.retryAt = timeutil.Earlier(m.now.Add(pause), m.keepUntil(p))
		if reply.Denied || p.surge.failures >= mostFailures {
			p.Surge.WhyNot = reply.Blocker.Text
			m.issue(Report{What: CannotSurge, Err: reply.Warning})
		}
	}
}
