package result

import (
	"fmt"

	"github.com/lastcall-dev/lastcall/internal/placement"
)

// Reason is what a pod waits for. The progress line names the first of these that any pod has.
type Reason int

// The reasons.
const (
	// ForRequest covers the short waits of a pod on its way, such as for a list or for the API server's reply.
	ForRequest Reason = iota
	Blocked
	ForSteps
	KeptServing
	ForBalancers
	Settling
	ForCompletion
	ForOtherPods
	ForWave
	ForRemover
	ForEviction
	ForTermination
	ForExit
)

// wording has how the progress line speaks of one such pod, if it does, and why such a pod was left behind.
// The reasons whose words depend on the pod have them in [Pod.WhyLeft].
var wording = [...]struct{ progress, left string }{
	ForRequest:     {"", "not asked in time"},
	Blocked:        {},
	ForSteps:       {"%s waits for its steps", "waiting for its steps"},
	KeptServing:    {"%s keeps serving until a replacement is ready", "serving until a replacement is ready"},
	ForBalancers:   {"%s keeps serving until the load balancers send elsewhere", "serving until the load balancers send elsewhere"},
	Settling:       {"%s is settling", "settling"},
	ForCompletion:  {"waiting for %s to complete", "still running to completion"},
	ForOtherPods:   {"%s serves the API server until the others have left", "serving the API server until the others have left"},
	ForWave:        {},
	ForRemover:     {"", "not asked for by the remover"},
	ForEviction:    {"", "ready for its eviction, which has not come or is refused"},
	ForTermination: {"", "evicted, but not seen to be terminating"},
	ForExit:        {},
}

// WhyBlocked names the pod's latest blocker.
func (p *Pod) WhyBlocked() string {
	why := "blocked by " + p.Blocked.By.Text
	if p.Blocked.Unready {
		why += " although it is unready (unhealthyPodEvictionPolicy: AlwaysAllow on the budget lets it go, as does the drain's forceUnreadyAfter)"
	}
	return why
}

// WhyLeft says why a pod is still on the node.
func (p *Pod) WhyLeft() string {
	switch p.Reason {
	case Blocked:
		return p.WhyBlocked()
	case ForWave:
		return "wave " + p.Wave + " had not started"
	case ForExit:
		return fmt.Sprintf("still stopping, with a grace period of %s", p.Grace.Given)
	}
	return wording[p.Reason].left
}

// progress is empty for a pod that the progress line does not name.
func (p *Pod) progress() string {
	switch {
	case p.Reason == Blocked:
		return placement.Name(p.Object) + " " + p.WhyBlocked()
	case wording[p.Reason].progress == "":
		return ""
	}
	return fmt.Sprintf(wording[p.Reason].progress, placement.Name(p.Object))
}
