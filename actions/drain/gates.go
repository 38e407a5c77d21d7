package drain

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/internal/gate"
)

const (
	// inFlight is how many evictions a process sends at once. More would not be
	// served sooner, and would queue ahead of cordons and heartbeats.
	inFlight = 64
	// listsInFlight is lower, since the API server counts a list as many requests.
	listsInFlight = 4
)

// gates are shared by all drains in a process. Deletions have their own, so that they never queue behind evictions that hang.
type gates struct {
	evictions, deletions, lists *gate.Gate
}

func newGates() gates {
	return gates{evictions: gate.New(inFlight), deletions: gate.New(inFlight), lists: gate.New(listsInFlight)}
}

// quotasOf keeps a webhook that hangs on one workload, or in one namespace, from holding up the others.
func quotasOf(pod *corev1.Pod) []gate.Quota {
	return []gate.Quota{
		{Group: string(cmp.Or(ownerOf(pod), pod.UID)), Most: inFlight},
		{Group: pod.Namespace, Most: inFlight * 3 / 2},
		{Most: inFlight * 5 / 2},
	}
}
