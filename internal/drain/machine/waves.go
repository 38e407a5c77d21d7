package machine

import (
	"slices"
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// budgetPatience is how long a wave that waits only on budgets holds back the next.
// A storage pod's budget may open only once a later wave has stopped using its volumes.
const budgetPatience = time.Minute

// waves is how far a drain is through them.
type waves struct {
	schedule policy.Schedule
	// firstUnfinished is the earliest wave that still has pods and time.
	firstUnfinished int
	// firstOccupied counts the pods that have left their wave too.
	firstOccupied int
}

// openWaves starts each wave whose forerunners have exited, used up their share, or long waited on budgets. It reports whether anything changed.
func (m *Machine) openWaves() bool {
	w := &m.waves
	opened, firstUnfinished, firstOccupied := w.schedule.OpenWaves(), w.firstUnfinished, w.firstOccupied
	w.firstUnfinished = len(m.rules.Waves)
	w.firstOccupied = len(m.rules.Waves)
	for _, p := range m.pods {
		if p.profile.Wave >= w.firstUnfinished || !m.unfinished(p) {
			continue
		}
		w.firstOccupied = min(w.firstOccupied, p.profile.Wave)
		if !m.leftItsWave(p) {
			w.firstUnfinished = p.profile.Wave
		}
	}
	for w.schedule.OpenWaves() < len(m.rules.Waves) && !slices.ContainsFunc(m.pods, m.holdsNextWave) {
		w.schedule.OpenWave(m.nextWaveStart())
	}
	return w.schedule.OpenWaves() != opened || w.firstUnfinished != firstUnfinished || w.firstOccupied != firstOccupied
}

// leftItsWave reports a pod that stays late for its own sake. Later waves do not wait for it, and take no time from it.
func (m *Machine) leftItsWave(p *pod) bool { return p.services.keptLong || m.completesInNotice(p) }

// nextWaveStart is earlier than now for a drain that resumes, which must not start the clock of a running wave again.
func (m *Machine) nextWaveStart() time.Time {
	last := m.waves.schedule.OpenWaves() - 1
	start := m.waves.schedule.WaveStart(last)
	if !slices.ContainsFunc(m.pods, func(p *pod) bool { return m.waveIsOpen(p) && !p.Fate.Stays() }) {
		return start
	}
	return timeutil.Later(start, timeutil.Earlier(m.now, m.waves.schedule.WaveEnd(last)))
}

// nextWaveBy is the first time at which a later wave may stop waiting although no pod has left.
func (m *Machine) nextWaveBy() (at time.Time) {
	if m.waves.firstOccupied == len(m.rules.Waves) {
		return at
	}
	if slices.ContainsFunc(m.pods, func(p *pod) bool { return p.Pending() && !m.waveIsOpen(p) }) {
		for _, p := range m.pods {
			at = m.soonest(at, p.outOfPatienceAt())
		}
	}
	if m.waves.firstUnfinished < len(m.rules.Waves) {
		at = m.soonest(at, m.waves.schedule.WaveEnd(m.waves.firstUnfinished))
	}
	return m.soonest(at, m.waves.schedule.WaveEnd(m.waves.firstOccupied))
}

func (m *Machine) holdsNextWave(p *pod) bool {
	if !m.waveIsOpen(p) || !m.unfinished(p) || m.leftItsWave(p) {
		return false
	}
	stalled := m.reached(p.outOfPatienceAt()) || m.waitsForEarlierWave(p) || p.Reason == result.ForOtherPods
	return !stalled
}

func (p *pod) outOfPatienceAt() time.Time {
	if !p.isBlocked() || !p.refusedByBudget() {
		return time.Time{}
	}
	return p.Blocked.Since.Add(budgetPatience)
}

func (m *Machine) waveIsOpen(p *pod) bool { return p.profile.Wave < m.waves.schedule.OpenWaves() }

// unfinished reports whether later waves have reason to wait for the pod.
func (m *Machine) unfinished(p *pod) bool {
	if p.done() || p.Exited || m.node.State.Dead() {
		return false
	}
	return !m.reached(m.waves.schedule.WaveEnd(p.profile.Wave))
}

// waitsForEarlierWave reports whether a pod serves those that are still on the node, and so stays even if its wave has started.
func (m *Machine) waitsForEarlierWave(p *pod) bool {
	switch {
	case p.profile.Wave <= m.waves.firstOccupied || !p.Pending():
		return false
	case policy.BoundToNode(p.Object):
		// No pod elsewhere can do its job.
		return true
	}
	return p.profile.Wave > m.waves.firstUnfinished && policy.ServesDNS(p.Object)
}
