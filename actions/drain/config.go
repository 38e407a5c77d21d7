package drain

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// Values of the force setting, besides its default.
const (
	forceAny   = "any-deadline"
	forceNever = "never"
)

const (
	settleAnnotation = "lastcall.dev/settle"
	longestSettle    = 10 * time.Minute
)

// The waves that every drain has.
const (
	workloadsWave = "workloads"
	systemWave    = "system"
)

type config struct {
	Force              string                `json:"force" default:"hard-deadline" enum:"hard-deadline,any-deadline,never" doc:"Which deadlines may delete a blocked pod: the provider's, also a pipeline's or step's timeout, or none."`
	Waves              []waveConfig          `json:"waves" doc:"Groups of pods that leave one after another. A pod belongs to the first wave that selects it. Other pods are in the built-in waves: workloads, which is first, and system, which is last. To move one of those, list it by name alone."`
	Skip               []placement.Selection `json:"skip" doc:"Pods that stay on the node."`
	WaitFor            []placement.Selection `json:"waitFor" doc:"Pods that may run to completion, up to the last moment that leaves them their grace period."`
	GracePeriod        *time.Duration        `json:"gracePeriod" doc:"Replaces each pod's own grace period. It is still cut to fit a hard deadline."`
	ForceUnreadyAfter  *time.Duration        `json:"forceUnreadyAfter" doc:"Deletes a pod that its budget blocks once the pod has been unready for this long. If unset, such a pod waits like any other."`
	IgnoreDoNotDisrupt bool                  `json:"ignoreDoNotDisrupt" default:"false" doc:"Evicts a pod like any other, whatever its do-not-disrupt, do-not-evict or safe-to-evict annotation says."`
	preparation
}

// preparation is what a pod gets ahead of its eviction, whoever evicts it.
type preparation struct {
	Settle              time.Duration       `json:"settle" default:"3s" doc:"How long a pod is out of its Services before its SIGTERM, up to 10m. 0s turns it off. The pod annotation lastcall.dev/settle overrides it."`
	KeepServing         time.Duration       `json:"keepServing" default:"2m" doc:"The longest that a Service's last ready pod waits for a replacement that is on its way. 0s turns it off."`
	EachPod             []placement.EachPod `json:"eachPod" doc:"Steps for each pod that an entry selects, which start when its turn comes and end before its eviction. An entry with no selection is for every pod that leaves."`
	Handover            bool                `json:"handover" default:"true" doc:"Calls each pod that has the annotation lastcall.dev/handover, before its eviction."`
	HandoverHostNetwork bool                `json:"handoverHostNetwork" default:"false" doc:"Also calls hostNetwork pods, whose annotation can name any port of the node."`
	Warn                bool                `json:"warn" default:"true" doc:"Gives the annotation lastcall.dev/leaving to each pod that has lastcall.dev/warn."`
	PodEvents           bool                `json:"podEvents" default:"false" doc:"Records Kubernetes Events on pods that are evicted, blocked, forced or cut short."`
}

type waveConfig struct {
	Name string `json:"name" required:"true" doc:"Names the wave in plans and traces."`
	placement.Selection
	DaemonSets bool `json:"daemonSets" default:"false" doc:"Includes the DaemonSet pods that the wave selects. With no selection, the wave is all DaemonSet pods."`
	MirrorPods bool `json:"mirrorPods" default:"false" doc:"The same for mirror pods. Deleting one does not stop its static pod."`
}

// forceUnreadyAt is when a pod has been unready for too long to be worth its budget's protection; zero if never.
func (c config) forceUnreadyAt(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		unready := condition.Type == corev1.PodReady && condition.Status != corev1.ConditionTrue && !takenOut(pod)
		if unready && c.ForceUnreadyAfter != nil {
			return condition.LastTransitionTime.Add(*c.ForceUnreadyAfter)
		}
	}
	return time.Time{}
}

// compile checks the settings and turns them into rules.
func (c config) compile() (rules, error) {
	var check checker
	r := rules{
		skip:    check.matchers("skip", c.Skip),
		waitFor: check.matchers("waitFor", c.WaitFor),
		waves:   check.waves(c.Waves),
		settle:  c.Settle,
	}
	for i, entry := range c.EachPod {
		matcher, err := entry.Compile(fmt.Sprintf("eachPod.%d", i))
		r.eachPod, check.faults = append(r.eachPod, matcher), append(check.faults, err)
	}
	if c.Settle > longestSettle {
		check.fault("settle", "must be at most 10m")
	}
	if c.GracePeriod != nil {
		if r.grace = c.GracePeriod.Truncate(time.Second); r.grace < time.Second {
			check.fault("gracePeriod", "must be at least 1s: with none, a pod is dropped from the API while it still runs")
		}
	}
	return r, errors.Join(check.faults...)
}

// checker collects every fault in the settings.
type checker struct{ faults []error }

func (c *checker) fault(path, format string, args ...any) {
	c.faults = append(c.faults, engine.Invalid(path, format, args...))
}

func (c *checker) matchers(key string, selections []placement.Selection) placement.Matchers {
	matchers, err := placement.CompileAll(key, selections)
	c.faults = append(c.faults, err)
	return matchers
}

func (c *checker) waves(configs []waveConfig) []waveRule {
	var waves []waveRule
	has := func(name string) bool {
		return slices.ContainsFunc(waves, func(w waveRule) bool { return w.name == name })
	}
	for i, w := range configs {
		path := fmt.Sprintf("waves.%d", i)
		builtIn := w.Name == workloadsWave || w.Name == systemWave
		switch {
		case has(w.Name):
			c.fault(path+".name", "another wave is named %q", w.Name)
		case !builtIn && w.Empty() && !w.DaemonSets && !w.MirrorPods:
			c.fault(path, "selects nothing: set namespaces, selector, priorityClasses or daemonSets, or name it %q to take the pods that no other wave selects", workloadsWave)
		}
		matcher, err := w.Compile(path)
		c.faults = append(c.faults, err)
		waves = append(waves, waveRule{w.Name, matcher, w.DaemonSets, w.MirrorPods})
	}
	if !has(workloadsWave) {
		waves = slices.Insert(waves, 0, waveRule{name: workloadsWave})
	}
	if !has(systemWave) {
		waves = append(waves, waveRule{name: systemWave})
	}
	return waves
}
