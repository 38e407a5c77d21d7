package history

import (
	"context"
	"strings"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Timings says how long each workload took when it last stopped. A history that cannot be read has seen none.
func Timings(ctx context.Context, client *kube.Client) deps.Timings {
	all := deps.Timings{}
	_ = Each(ctx, client, func(t *Termination) {
		latest, cut := deps.Timings{}, map[kube.Workload]bool{}
		for _, pod := range t.Spec.Pods {
			kind, name, _ := strings.Cut(pod.Workload, "/")
			w := kube.Workload{Namespace: pod.Namespace, Kind: kind, Name: name}
			if cut[w] = cut[w] || pod.CutShort || pod.Fate == "stopping"; pod.StopSeconds > 0 {
				latest[w] = deps.Timing{
					Steps: max(latest[w].Steps, runview.Seconds(pod.StepSeconds)), Stop: max(latest[w].Stop, runview.Seconds(pod.StopSeconds)),
					Replacement: max(latest[w].Replacement, runview.Seconds(pod.ReplacementSeconds)),
				}
			}
		}
		for w, wasCut := range cut {
			timing := latest[w]
			if wasCut {
				timing.Stop = deps.AllOfItsGrace
			}
			if timing.Replacement == 0 {
				timing.Replacement = all[w].Replacement
			}
			if timing.Stop > 0 {
				all[w] = timing
			}
		}
	})
	return all
}
