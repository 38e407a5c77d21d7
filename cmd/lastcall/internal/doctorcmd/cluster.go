package doctorcmd

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// few is how many names a check lists.
const few = 5

func clusterSection(nodes []*corev1.Node, unlisted error, own string, found []*handlers.Handler) *section {
	s := &section{Name: "cluster"}
	switch {
	case unlisted != nil:
		s.add(failed, "nodes", unlisted.Error(), "use an account that may list nodes")
	case own != "" && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Name == own }):
		s.add(failed, "nodes", fmt.Sprintf("there is no Node named %q", own), "set NODE_NAME from the pod's spec.nodeName")
	case own != "":
		s.add(passed, "nodes", fmt.Sprintf("the API server lists %s, and this is %s", humanize.Count(len(nodes), "node"), own), "")
	default:
		s.add(passed, "nodes", "the API server lists "+humanize.Count(len(nodes), "node"), "")
	}
	var nameless, unreadable, held, drilled []string
	for _, node := range nodes {
		queued := slices.ContainsFunc(found, func(h *handlers.Handler) bool {
			return h.Config != nil && h.Role == engine.Controller && hears(h, engine.LifecycleTerminate, node)
		})
		onCloud := slices.ContainsFunc(found, func(h *handlers.Handler) bool {
			return h.Config == nil || len(h.Sources) == 0 || slices.ContainsFunc(h.Sources, func(s pipelines.Source) bool { return s.Type.Provider != "" })
		})
		if kube.Unidentified(node) && (node.Spec.ProviderID == "" && onCloud || queued) {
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
			s.add(warned, name, what+" "+humanize.Some(nodes, few), fix)
		}
	}
	warn(nameless, "provider IDs", "a queue's events cannot be matched to a Node whose spec.providerID names no instance, such as", "run the cloud controller manager, or pass the kubelet --provider-id")
	warn(unreadable, "records", "the record cannot be read on", `"lastcall status NODE" says why`)
	warn(held, "held runs", "a failed run is held on", `see "lastcall status NODE", then use "lastcall retry NODE" or "lastcall restore NODE"`)
	warn(drilled, "drills", "a drill has not been ended on", "lastcall restore NODE")
	return s
}

// hears reports whether a handler has a source for a type of event on a node.
func hears(h *handlers.Handler, eventType engine.EventType, node *corev1.Node) bool {
	source, ok := h.Source(eventType)
	return ok && handlers.Watches(source, node)
}

// overlaps warns of the events that two controllers could both take.
func (s *section) overlaps(found []*handlers.Handler, nodes []*corev1.Node) {
	controllers := slices.DeleteFunc(slices.Clone(found), func(h *handlers.Handler) bool { return h.Config == nil || h.Role != engine.Controller })
	takes := func(h *handlers.Handler, eventType engine.EventType, node *corev1.Node) bool {
		return hears(h, eventType, node) && slices.ContainsFunc(h.Pipelines, func(p *engine.Pipeline) bool { return slices.Contains(p.Events, eventType) })
	}
	for i, a := range controllers {
		for _, b := range controllers[i+1:] {
			var shared []string
			for _, t := range a.AllEventTypes() {
				if slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return takes(a, t, node) && takes(b, t, node) }) {
					shared = append(shared, string(t))
				}
			}
			if len(shared) > 0 {
				s.add(warned, "controllers", fmt.Sprintf("%s and %s both handle %s, and whichever sees an event first runs it", a.Origin, b.Origin, humanize.Some(shared, few)),
					"give each its own nodes with the source's nodeSelector, or keep the pipeline in only one")
			}
		}
	}
}

// history takes the answer of [history.Check]. No run depends on the history, so its absence fails nothing, even under --strict.
func (s *section) history(unreadable error) {
	switch {
	case unreadable == nil:
		s.add(passed, "history", "the cluster keeps Terminations", "")
	case errors.Is(unreadable, history.ErrNotInstalled):
		s.add(skipped, "history", "none is kept, as the CRD terminations.lastcall.dev is missing; helm upgrade does not add it", history.HowToInstall)
	default:
		s.add(skipped, "history", unreadable.Error(), "use an account that may list terminations.lastcall.dev")
	}
}
