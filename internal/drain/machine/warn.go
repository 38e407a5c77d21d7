package machine

import (
	"time"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// warnLead is the time that a kubelet gets to put a warning into the pod's downward API files, ahead of its SIGTERM.
const warnLead = 2 * time.Second

// warning is the last that this drain wrote to a pod. The pod is left until the given time to get the first.
type warning struct {
	text  policy.Warning
	until time.Time
}

// warnings counts those that are being written. The last is waited for until the given time.
type warnings struct {
	writing int
	until   time.Time
	// wanted is set once any pod has asked for one.
	wanted bool
}

// warnPods warns those that lack the warning, whatever their wave and also if they stay.
func (m *Machine) warnPods() {
	if !m.warnings.wanted || m.node.State.Dead() {
		return
	}
	for _, p := range m.byUID {
		if wants, _ := m.rules.WantsWarning(p.Object); wants && !p.Exited && m.evictor.isDue(p) {
			m.warn(p, m.view.Warning())
		}
	}
}

func (m *Machine) warn(p *pod, text policy.Warning) {
	if p.warning.text == text || !text.IsNewsTo(p.Object, m.now) {
		return
	}
	p.warning = warning{text, timeutil.Earlier(p.warning.until, m.now.Add(warnLead))}
	m.warnings.writing++
	m.warnings.until = p.warning.until
	m.issue(Warn{p.Object, text})
}

func (Warned) applyTo(m *Machine) { m.warnings.writing-- }

func (m *Machine) awaitsWarnings() bool {
	return m.warnings.writing > 0 && !m.reached(m.warnings.until)
}

// awaitWarning leaves a pod the time to get its warning, unless its deadline comes first.
func (m *Machine) awaitWarning(p *pod) (d decision, waits bool) {
	if p.warning.until.IsZero() {
		return d, false
	}
	until := timeutil.Earlier(p.warning.until, m.stepsBy(p))
	return wait(result.ForRequest, until), !m.reached(until)
}
