package machine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
)

// How many pods that arrive during a drain are chased off again. Without a
// limit, a controller that puts each replacement back would never let it end.
const (
	lateTolerating = 2
	latePerOwner   = 30
	lateInAll      = 250
)

// mostReported is the length at which the result stops taking pods that stay.
const mostReported = 500

// list is what a drain knows of its list of pods.
type list struct {
	// current is set once the list is known not to lag, and asked once such a list has been asked for.
	current, asked bool
	// nextRead is the earliest time to read another pod of which the watch shows no eviction.
	// That does not hold once an accepted eviction has left a pod running.
	nextRead    time.Time
	leftRunning bool
	// late counts the pods that arrived after the first list, by owner.
	late      map[types.UID]int
	lateTotal int
}

func (e PodsListed) applyTo(m *Machine) {
	listed := make(map[types.UID]bool, len(e.Pods))
	for _, object := range e.Pods {
		listed[object.UID] = true
		PodChanged{object}.applyTo(m)
	}
	for uid, p := range m.byUID {
		if !listed[uid] {
			PodRemoved{p.Object}.applyTo(m)
		}
	}
	m.list.current = m.list.current || e.Current
	if !m.result.Listed.IsZero() {
		return
	}
	m.result.Listed = m.now
	// After a long crash or outage, what time is left is divided afresh, so that the waves keep their order.
	missedItsWave := func(p *pod) bool { return p.Pending() && m.waves.schedule.Missed(p.profile.Wave, m.now) }
	if slices.ContainsFunc(m.pods, missedItsWave) {
		m.waves.schedule.DivideFrom(m.now)
	}
}

func (e PodChanged) applyTo(m *Machine) {
	p := m.byUID[e.Pod.UID]
	if p == nil {
		p = m.add(e.Pod)
	}
	p.Object = e.Pod
	if wants, _ := m.rules.WantsWarning(e.Pod); wants {
		m.warnings.wanted = true
	}
	deleted := e.Pod.DeletionTimestamp != nil
	if !deleted {
		p.running = versionOf(e.Pod)
	}
	// A cache that shows the effect of the drain's own request has caught up.
	if deleted && p.request.count > 0 {
		m.list.current = true
	}
	if p.done() {
		return
	}
	// The first deletion is the one that counts: a kubelet that is stopping a pod ignores later ones.
	if seconds := e.Pod.DeletionGracePeriodSeconds; deleted && seconds != nil && p.deleted.IsZero() {
		grace := time.Duration(*seconds) * time.Second
		p.Grace.Given = cmp.Or(p.Grace.Given, grace)
		p.deleted = e.Pod.DeletionTimestamp.Add(-grace)
	}
	p.Exited = p.Exited || policy.Exited(e.Pod)
}

func (e PodRemoved) applyTo(m *Machine) {
	p := m.byUID[e.Pod.UID]
	if p == nil {
		return
	}
	p.Object = e.Pod
	p.Exited = true
	// Any other may have a reply on its way.
	if p.Fate.Stays() {
		delete(m.byUID, e.Pod.UID)
	}
}

// add gives a pod that the drain has not seen yet its profile and its first stage.
func (m *Machine) add(object *corev1.Pod) *pod {
	p := &pod{profile: m.rules.Profile(object)}
	p.Object = object
	p.Wave = m.rules.Waves[p.profile.Wave].Name
	p.Grace.Wanted = p.profile.Stop.Grace
	switch {
	case p.profile.Stays:
		p.stay(result.Skipped)
	case !m.result.Listed.IsZero() && m.keepsReturning(object):
		p.stay(result.Returned)
		m.issue(Report{What: CameBack, Pod: &p.Pod})
	default:
		m.countLate(object)
		m.waves.schedule.Add(&p.profile)
		m.enter(p, m.evictor.firstStage)
	}
	if p.profile.Fault != nil {
		m.issue(Report{What: Malformed, Pod: &p.Pod, Err: p.profile.Fault})
	}
	m.node.Cilium = m.node.Cilium || policy.IsCiliumAgent(object)
	m.byUID[object.UID] = p
	if !p.Fate.Stays() || len(m.pods) < mostReported {
		m.pods = append(m.pods, p)
		m.result.Pods = append(m.result.Pods, &p.Pod)
	}
	return p
}

// stay leaves a pod alone from the start.
func (p *pod) stay(fate result.Fate) {
	p.stage = done{}
	p.Fate = fate
}

// keepsReturning judges a pod that arrived after the first list.
func (m *Machine) keepsReturning(object *corev1.Pod) bool {
	owner, replaces := policy.Owner(object), false
	for _, p := range m.pods {
		if p.Fate == result.Skipped {
			continue
		}
		if p.Object.Name == object.Name && p.Object.Namespace == object.Namespace {
			return true
		}
		leaving := p.request.count > 0 || !p.Pending()
		if leaving && owner != "" && policy.Owner(p.Object) == owner {
			replaces = true
		}
	}
	limit := latePerOwner
	switch {
	case !replaces:
		limit = lateInAll
	case policy.BoundToNode(object):
		limit = 0
	case policy.ToleratesCordon(object):
		limit = lateTolerating
	}
	return m.list.late[owner] >= limit || m.list.lateTotal >= lateInAll
}

func (m *Machine) countLate(object *corev1.Pod) {
	if m.result.Listed.IsZero() {
		return
	}
	if m.list.late == nil {
		m.list.late = map[types.UID]int{}
	}
	m.list.late[policy.Owner(object)]++
	m.list.lateTotal++
}

// confirmList keeps a drain from ending on the word of a cache that may lag.
func (m *Machine) confirmList() {
	if !m.list.current && !m.list.asked {
		m.list.asked = true
		m.issue(ListPods{})
	}
}
