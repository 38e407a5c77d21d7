package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// harm is what a drain knows of the Services that have lost pods to it.
type harm struct {
	// stopped has the endpoints that are stopping, which the slices may not show yet.
	stopped map[types.UID]bool
	// down has each of their Services, and says whether it was left with no ready endpoint.
	down                  map[types.NamespacedName]bool
	cutShort, stepsFailed int
}

// findDown reports each Service that is left with no ready endpoint, once.
func (d *drain) findDown(ctx context.Context) {
	for _, p := range d.pods {
		if len(p.served) == 0 || !p.signalled() || p.fate == fateCompleted || d.harm.stopped[p.object.UID] {
			continue
		}
		d.harm.stopped[p.object.UID] = true
		for _, name := range p.served {
			service := types.NamespacedName{Namespace: p.object.Namespace, Name: name}
			if _, known := d.harm.down[service]; !known {
				d.harm.down[service] = false
			}
		}
	}
	for service, down := range d.harm.down {
		if !down && d.services.of(ctx, service.Namespace).down(service.Name, func(uid types.UID) bool { return d.harm.stopped[uid] }) {
			d.harm.down[service] = true
			d.call.Log.Warn("A Service has no ready endpoint left", "service", service.String())
		}
	}
}

func (h harm) wentDown() []string {
	names := []string{}
	for service, down := range h.down {
		if down {
			names = append(names, service.String())
		}
	}
	slices.Sort(names)
	return names
}

// wasCutShort reports whether a pod got less grace than it wanted, and used all of it.
func (d *drain) wasCutShort(p *pod) bool {
	killed, finished := lastExit(p.object)
	switch {
	case stoppedByShutdown(p.object) && !d.shutdown.IsZero():
		// The kubelet has a limit of its own then. Both times are in whole seconds.
		return killed && (p.cut() || finished.Sub(timeutil.Earlier(d.shutdown, p.deleted)) < p.stop.grace-time.Second)
	case !p.cut():
		return false
	case !finished.IsZero():
		// A hook that is cut off is followed by SIGTERM, at which the container may exit by itself.
		return killed || p.stop.overrun > 0 && !finished.Before(p.deleted.Add(p.given))
	}
	return !d.node.dead() && !p.deleted.IsZero() && d.now.Sub(p.deleted) >= max(p.given, leastGrace)
}

func (d *drain) announceCutShort(p *pod) {
	name := placement.Name(p.object)
	d.call.Log.Warn("A pod was cut short", "pod", name, "grace", p.given, "wanted", p.stop.grace)
	d.deps.Reporter.PodCutShort()
	message := fmt.Sprintf("Pod %s wanted %s to stop, got %s, and had not finished", name, p.stop.grace, p.given)
	if stoppedByShutdown(p.object) {
		message = fmt.Sprintf("Pod %s wanted %s to stop, and was killed sooner as the node shut down", name, p.stop.grace)
	}
	d.podEvent(p, corev1.EventTypeWarning, "PodCutShort", message)
	if d.harm.cutShort++; d.harm.cutShort <= mostNamed {
		d.deps.Reporter.NodeEvent(d.call.Node, corev1.EventTypeWarning, "PodCutShort", message)
	}
}
