package machine

import (
	"errors"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
)

// This file decides what counts as harm. Each is told as it happens, so that the run keeps it through a crash.

func (m *Machine) harm(harm engine.Harm) {
	list, news := engine.AddHarm(m.result.Harm, harm)
	m.result.Harm = list
	if news {
		m.issue(Harmed{harm})
	}
}

func (m *Machine) hurt(p *pod, kind engine.HarmKind) {
	p.Hurt = append(p.Hurt, kind)
	m.harm(p.Harm(kind))
}

// harmAtSignal is for a pod that has just been told to stop.
func (m *Machine) harmAtSignal(p *pod) {
	settled := p.isOut() && !p.isPutBack() && m.reached(p.Times.Out.Add(min(p.Settling.Time, policy.LongestUnbroken)))
	p.Exposure.Proxies = p.Exposure.Proxies && !settled
	p.Exposure.Balancers = p.Exposure.Balancers && !m.balancersHaveDropped()
	switch {
	case p.Fate == result.Completed:
		p.Exposure = policy.Exposure{}
		return
	case m.node.State.Dead():
		m.harm(result.NodeWasDead)
		return
	case p.Fate == result.Forced:
		m.hurt(p, engine.HarmForced)
	}
	if p.WhyRouted() != "" {
		m.hurt(p, engine.HarmRouted)
	}
	if p.StepError != "" {
		m.hurt(p, engine.HarmStepFailed)
	}
	// One that was stopping before the drain began owes that to somebody else.
	if p.LosesWork() && (p.Fate != result.Deleted || m.now.After(m.result.Listed)) {
		m.hurt(p, engine.HarmWorkLost)
	}
}

// harmAtExit is for a pod that has its last fate.
func (m *Machine) harmAtExit(p *pod) {
	killed, _ := policy.LastExit(p.Object)
	switch {
	case p.Grace.CutShort:
		m.hurt(p, engine.HarmCutShort)
	case killed && p.Fate != result.Completed && p.Grace.Wanted > 0:
		m.hurt(p, engine.HarmKilled)
	}
}

// harmAtStop is for what a drain leaves behind, if the machine goes. The cause is nil for a node that is empty.
func (m *Machine) harmAtStop(cause error) {
	inNotice := m.waves.schedule.Imminent(m.now) && (cause == nil || errors.Is(cause, engine.ErrTimeout))
	if !inNotice && !errors.Is(cause, engine.ErrLost) {
		return
	}
	if m.result.Listed.IsZero() && inNotice {
		m.harm(result.PodsWereNotListed)
	}
	for _, p := range m.pods {
		if p.Fate == result.Left || p.Fate == result.Stopping && !p.Grace.CutShort {
			m.hurt(p, engine.HarmUnwarned)
		}
	}
	if inNotice && m.staysInBalancers() {
		m.harm(result.StayedInBalancers)
	}
}
