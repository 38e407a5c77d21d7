package doctorcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/telemetry"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// checkTimeout bounds each check that uses the network.
const checkTimeout = 30 * time.Second

// exam is the checks of one handler.
type exam struct {
	*section
	app     *cli.App
	handler *handlers.Handler
	nodes   []*corev1.Node
	account account
	// namespace is where the handler runs.
	namespace, lease string
	// chosenNamespace is that of --namespace, if any.
	chosenNamespace string
	// awsReady is nil until credentials have been looked for.
	awsReady *bool
	// denied has the IAM permissions that were reported missing.
	denied []string
	// webhookReached is set once a dry-run eviction has reached the controller.
	webhookReached bool
}

func newExam(app *cli.App, h *handlers.Handler, o options, nodes []*corev1.Node) *exam {
	e := &exam{
		section: &section{Name: "handler", Configuration: h.Origin}, app: app, handler: h, nodes: nodes, account: o.account,
		namespace: cmp.Or(o.config.Namespace, o.account.namespace, app.Deps.PodNamespace), lease: cmp.Or(o.lease, h.Args.Lease),
		chosenNamespace: o.config.Namespace,
	}
	if in := h.Installed; in != nil {
		e.Name, e.namespace = string(in.Role), in.Namespace
		if len(in.Pods) == 0 {
			e.lease = cmp.Or(e.lease, in.Name)
		}
		if in.ServiceAccount != "" {
			e.account = cmp.Or(e.account, account{in.Namespace, in.ServiceAccount})
		}
	} else if h.Config != nil {
		e.Name = string(h.Role)
	}
	e.lease = cmp.Or(e.lease, "lastcall")
	return e
}

func (e *exam) run(ctx context.Context) {
	usable := e.configuration()
	e.pods()
	if !usable {
		return
	}
	e.limit()
	e.pause(ctx)
	if own := e.app.Deps.NodeName; e.handler.Role == engine.Agent && own != "" {
		e.nodes = slices.DeleteFunc(slices.Clone(e.nodes), func(node *corev1.Node) bool { return node.Name != own })
	}
	e.askPods(ctx)
	e.permissions(ctx)
	e.sources(ctx)
	e.preStop(ctx)
	e.hooks(ctx)
	e.cloudSteps(ctx)
	e.plugins()
	e.collector(ctx)
}

// inPod is the command that makes the checks which only the handler's pod can.
func (e *exam) inPod() string {
	namespace, name := "NAMESPACE", "lastcall-"+e.Name
	if in := e.handler.Installed; in != nil {
		namespace, name = in.Namespace, in.Name
	}
	kind := "daemonset"
	if e.Name == string(engine.Controller) {
		kind = "deployment"
	}
	return fmt.Sprintf("kubectl exec -n %s %s/%s -- lastcall doctor", namespace, kind, name)
}

func (e *exam) configuration() (usable bool) {
	const name = "configuration"
	h := e.handler
	if err := h.Diagnostics.Err(); err != nil {
		e.add(failed, name, err.Error(), `correct it at those places; "lastcall validate" checks a file without a cluster`)
		return false
	}
	var warnings, names []string
	fix := "correct the configuration, unless that is what you mean"
	for _, diagnostic := range h.Diagnostics {
		unset := errors.Is(diagnostic.Cause, pipelines.ErrNotSet)
		if h.Installed != nil && (unset || errors.Is(diagnostic.Cause, pipelines.ErrNotRead)) {
			// The pod's secrets are not expected to be here.
			continue
		}
		if warnings = append(warnings, diagnostic.String()); unset {
			fix = "make sure that the handler's pod has each variable and file, or it will not start"
		}
	}
	for _, p := range h.Pipelines {
		names = append(names, p.Name)
	}
	if len(warnings) > 0 {
		e.add(warned, name, strings.Join(warnings, "\n"), fix)
	} else {
		e.add(passed, name, humanize.Count(len(names), "pipeline")+": "+humanize.Some(names, 2*few), "")
	}
	if h.Args.DryRun {
		e.add(warned, "dry run", "the handler only logs what it would do, and ignores drills", "set the chart's dryRun to false, or take --dry-run off its command line")
	}
	return true
}

func (e *exam) askPods(ctx context.Context) {
	const name = "configuration in use"
	running, err := e.handler.Ask(ctx, e.app.Deps.Kube)
	switch {
	case err != nil:
		e.add(skipped, name, err.Error(), e.inPod())
	case len(running.Differ) > 0:
		e.add(warned, name, "it is not the one that was checked here, in "+humanize.Some(running.Differ, few),
			"a change takes about a minute to reach a pod, and waits for runs to finish; if it stays, the pod's log says why it was refused")
	case running.Answered > 0:
		e.add(passed, name, "the same, in "+humanize.Count(running.Answered, "pod"), "")
	}
	// In a pod, each part is tried by a check of its own.
	if e.handler.Installed != nil {
		e.health(running.Failing)
	}
}

// health names the parts that fail in pods which are ready all the same.
func (e *exam) health(failing map[string][]string) {
	for _, part := range slices.Sorted(maps.Keys(failing)) {
		pods, verdict := failing[part], warned
		if strings.HasPrefix(part, "source/") {
			verdict = failed
		}
		e.add(verdict, "health", fmt.Sprintf("%s is not working in %s", part, humanize.Some(pods, few)),
			fmt.Sprintf(`"kubectl logs -n %s %s" has the cause`, e.namespace, pods[0]))
	}
}

func (e *exam) pods() {
	const name = "pods"
	in := e.handler.Installed
	if in == nil {
		return
	}
	staying := slices.DeleteFunc(slices.Clone(in.Pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	var unready []string
	for _, pod := range staying {
		if !placement.Ready(pod) {
			unready = append(unready, pod.Name)
		}
	}
	switch {
	case in.PodsErr != nil:
		e.add(skipped, name, in.PodsErr.Error(), "use an account that may list pods in namespace "+in.Namespace)
	case len(staying) == 0:
		e.add(failed, name, "none is running", fmt.Sprintf(`"kubectl get events -n %s" says why none was created or scheduled`, in.Namespace))
	case len(unready) > 0:
		st := warned
		if len(unready) == len(staying) {
			st = failed
		}
		e.add(st, name, fmt.Sprintf("%d of %d not ready: %s", len(unready), len(staying), humanize.Some(unready, few)),
			fmt.Sprintf(`"kubectl logs -n %s %s" names the part that fails, and its fix`, in.Namespace, unready[0]))
	default:
		e.add(passed, name, fmt.Sprintf("%d ready", len(staying)), "")
	}
	var bare []string
	for _, node := range e.nodes {
		if len(in.Pods) > 0 && kube.InstanceOf(node).Provider != "" && !in.Covers(node) {
			bare = append(bare, node.Name)
		}
	}
	if len(bare) > 0 {
		e.add(warned, "coverage", "no agent runs on "+humanize.Some(bare, few), "if those nodes need one, widen the DaemonSet's nodeSelector, affinity or tolerations")
	}
}

func (e *exam) plugins() {
	h := e.handler
	if h.PluginFaults != nil {
		e.add(failed, "plugins", h.PluginFaults.Error(), `"lastcall plugin check COMMAND" tries a plugin by itself. If it is only in the pod: `+e.inPod())
		return
	}
	for _, plugin := range h.Plugins {
		var actions []string
		for _, action := range h.PluginActions {
			if short, ok := strings.CutPrefix(action.Name, plugin.Name+"/"); ok {
				actions = append(actions, short)
			}
		}
		for _, source := range h.PluginSources {
			if short, ok := strings.CutPrefix(source.Name, plugin.Name+"/"); ok {
				actions = append(actions, "the source "+short)
			}
		}
		if name := "plugin " + plugin.Name; len(actions) == 0 {
			e.add(skipped, name, "it can be started only in the pod", e.inPod())
		} else {
			e.add(passed, name, "it starts, and offers "+humanize.Some(actions, few), "")
		}
	}
}

func (e *exam) collector(ctx context.Context) {
	const name = "collector"
	if e.handler.Installed != nil {
		e.add(skipped, name, "the pod's own environment and network decide where traces go", e.inPod())
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	switch host, err := telemetry.CheckCollector(ctx); {
	case err != nil:
		e.add(failed, name, err.Error(), "check OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_PROTOCOL (http/protobuf is usually on port 4318, and grpc on 4317) and OTEL_EXPORTER_OTLP_HEADERS")
	case host == "":
		e.add(skipped, name, "none is set, so traces are not exported", "set OTEL_EXPORTER_OTLP_ENDPOINT")
	default:
		e.add(passed, name, host+" accepts traces", "")
	}
}
