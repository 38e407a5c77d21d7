package doctorcmd

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/internal/cli/words"
	"github.com/lastcall-dev/lastcall/internal/record"
)

// few is how many names a check lists.
const few = 5

func clusterSection(nodes []*corev1.Node, unlisted error, own string) *section {
	s := &section{Name: "cluster"}
	switch {
	case unlisted != nil:
		s.add(failed, "nodes", unlisted.Error(), "use an account that may list nodes")
	case own != "" && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Name == own }):
		s.add(failed, "nodes", fmt.Sprintf("there is no Node named %q", own), "set NODE_NAME from the pod's spec.nodeName")
	default:
		s.add(passed, "nodes", "the API server lists "+cli.Count(len(nodes), "node"), "")
	}
	var nameless, unreadable, held, drilled []string
	for _, node := range nodes {
		if node.Spec.ProviderID == "" {
			nameless = append(nameless, node.Name)
		}
		stored, err := record.Read(node)
		if err != nil {
			unreadable = append(unreadable, node.Name)
		}
		for _, run := range stored.Runs {
			switch {
			case !run.Live():
			case run.Progress.State == engine.StateHeld:
				held = append(held, node.Name)
			case run.Event.Drill:
				drilled = append(drilled, node.Name)
			}
		}
	}
	warn := func(nodes []string, name, what, fix string) {
		if nodes = slices.Compact(nodes); len(nodes) > 0 {
			s.add(warned, name, what+" "+words.Some(nodes, few), fix)
		}
	}
	warn(nameless, "provider IDs", "a queue's events cannot be matched to a Node with no spec.providerID, such as", "run the cloud controller manager, or pass the kubelet --provider-id")
	warn(unreadable, "records", "the record cannot be read on", `"lastcall status NODE" says why`)
	warn(held, "held runs", "a failed run is held on", `see "lastcall status NODE", then use "lastcall retry NODE" or "lastcall restore NODE"`)
	warn(drilled, "drills", "a drill has not been ended on", "lastcall restore NODE")
	return s
}
