package doctorcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/serve"
)

func (e *exam) sources(ctx context.Context) {
	if len(e.handler.Sources) == 0 {
		e.add(skipped, "source", "none is configured, and no Node's provider ID names a cloud, so the agent looks for one when it starts", "name one under sources")
	}
	for _, configured := range e.handler.Sources {
		name := "source " + configured.Type.Name
		// Opening it also tells the actions its settings.
		source, err := configured.Type.Open(configured.Settings)
		switch {
		case handlers.Absent(configured):
			e.add(skipped, name, "its plugin is not running here", e.inPod())
		case configured.Type.Role == engine.Agent && e.app.Deps.NodeName == "":
			e.add(skipped, name, "an agent's source answers only on its own node", e.inPod())
		case configured.Type.Name == nodeRemoval && e.handler.Args.DryRun:
			e.add(skipped, name, "a dry run serves no webhook", "")
		case configured.Type.Name == httpSource && e.handler.Installed != nil:
			e.add(skipped, name, "its port can be tried only in the pod", e.inPod())
		case handlers.Unresolved(configured.Settings):
			e.add(skipped, name, "some of its settings are known only in the pod", e.inPod())
		case slices.ContainsFunc(configured.Type.Permissions, onCloud) && !e.reachesAWS(ctx):
			e.add(skipped, name, "it needs AWS credentials", "")
		default:
			if err == nil {
				brief, cancel := context.WithTimeout(ctx, checkTimeout)
				err = source.Check(brief)
				cancel()
			}
			switch {
			case err == nil:
				e.add(passed, name, cmp.Or(sourceProofs[configured.Type.Name], "it answers"), "")
				e.webhookReached = e.webhookReached || configured.Type.Name == nodeRemoval
			case (errors.Is(err, serve.ErrNoAnswer) || errors.Is(err, serve.ErrOtherServer)) && away(e.app.Deps):
				e.add(skipped, name, err.Error(), "if the controller runs elsewhere: "+e.inPod())
			case apierrors.IsForbidden(err) && e.handler.Installed != nil:
				e.add(skipped, name, "your own account may not try it: "+err.Error(), e.inPod())
			default:
				e.fault(name, err, cmp.Or(sourceFixes[configured.Type.Name], "correct the source's settings as that says"))
			}
		}
	}
}

const (
	nodeRemoval = "nodeRemoval"
	httpSource  = "http"
)

// sourceProofs say what was tried, for the sources that have no service to ask.
var sourceProofs = map[string]string{
	nodeRemoval:     "a dry-run eviction has reached its webhook",
	"nodeAge":       "it can read its Nodes",
	"nodeCondition": "it can read its Nodes",
	httpSource:      "it answers on its port, and asks for its token",
}

var sourceFixes = map[string]string{
	"imds":  "do as that says; the agent needs the metadata service enabled, and the host's network or a hop limit of 2",
	"gce":   "run the agent on the host's network, since Workload Identity hides the VM's metadata from other pods",
	"azure": "let the agent reach the instance metadata service, on the host's network if a policy blocks it for pods",
	"sqs":   "check queueURL, and that the queue is in reach and in the account of these credentials",

	httpSource: "read in the controller's log why it does not serve, and check the source's listen and tls",
	nodeRemoval: "see that the webhook's Service selects a ready controller, and let the control plane reach its pods on the webhook's port, in firewall rules, security groups and NetworkPolicies; " +
		"if it cannot reach pods at all, as on EKS with an overlay network, set controller.hostNetwork",
}

// fault reports a call that failed.
func (e *exam) fault(name string, err error, fix string) {
	if _, unsent := errors.AsType[*smithyhttp.RequestSendError](err); unsent && e.handler.Installed != nil {
		e.add(skipped, name, "this machine cannot reach AWS, which says nothing of the handler: "+err.Error(), e.inPod())
		return
	}
	denied, ok := errors.AsType[*awsx.DeniedError](err)
	if !ok {
		e.add(failed, name, err.Error(), fix)
		return
	}
	// Each of many groups would say the same.
	if slices.Contains(e.denied, denied.Permission) {
		return
	}
	switch e.denied = append(e.denied, denied.Permission); {
	case e.handler.Installed != nil:
		e.add(skipped, name, "your own AWS credentials lack "+denied.Permission+", which says nothing of the handler's", e.inPod())
	default:
		e.add(failed, name, err.Error(), "allow "+denied.Permission+" in the policy of the handler's IAM role")
	}
}

// reachesAWS looks for credentials, and reports on them, the first time that a check needs them.
func (e *exam) reachesAWS(ctx context.Context) bool {
	const name = "AWS credentials"
	if e.awsReady != nil {
		return *e.awsReady
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := e.app.Deps.AWS.FetchCredentials(ctx)
	e.awsReady = new(err == nil)
	switch away := away(e.app.Deps); {
	case err != nil && away:
		e.add(skipped, name, "this machine has no AWS credentials or region, so AWS is not asked", "set AWS_PROFILE and AWS_REGION, or: "+e.inPod())
	case err != nil:
		e.add(failed, name, err.Error(), "give the service account an IAM role, with IRSA or EKS Pod Identity, or take out the pipelines that call AWS")
	case away:
		e.add(passed, name, "AWS is asked with this machine's, which may differ from the handler's", "")
	default:
		e.add(passed, name, "found", "")
	}
	return err == nil
}

// cloudSteps tries the calls that the actions' plans make, each action once.
func (e *exam) cloudSteps(ctx context.Context) {
	for _, action := range e.app.Actions {
		// The steps of a lifecycle hook are tried with the hook.
		if !slices.ContainsFunc(action.Permissions, onCloud) || action.Traits.Has(engine.Endless|engine.CompletesHook) {
			continue
		}
		for _, p := range e.handler.Pipelines {
			steps := slices.Concat(p.Steps, p.Finally)
			if i := slices.IndexFunc(steps, func(s engine.Step) bool { return s.Action.Name == action.Name }); i >= 0 {
				e.cloudStep(ctx, p, steps[i])
				break
			}
		}
	}
	if e.awsReady == nil {
		return
	}
	var untried []string
	for _, source := range e.handler.Sources {
		untried = append(untried, awsWrites(source.Type.Permissions)...)
	}
	for _, step := range e.handler.Steps {
		untried = append(untried, awsWrites(step.Action.Permissions)...)
	}
	if slices.Sort(untried); len(untried) > 0 {
		e.add(skipped, "AWS writes", "these cannot be tried without using them: "+strings.Join(slices.Compact(untried), ", "), "look for them in the IAM role's policy")
	}
}

func (e *exam) cloudStep(ctx context.Context, p *engine.Pipeline, step engine.Step) {
	name := step.Action.Name
	i := slices.IndexFunc(e.nodes, func(node *corev1.Node) bool {
		selected := handlers.Watches(e.source(p.Events[0]), node) && (p.NodeSelector == nil || p.NodeSelector(node.Labels))
		return selected && kube.InstanceOf(node).Provider != ""
	})
	if i < 0 {
		e.add(skipped, name, fmt.Sprintf("pipeline %s has no node on a cloud to try it for", p.Name), "")
		return
	}
	node := e.nodes[i]
	switch provider := kube.InstanceOf(node).Provider; {
	case provider == awsx.Provider && !e.reachesAWS(ctx):
		e.add(skipped, name, "it needs AWS credentials", "")
		return
	case provider == "azure":
		e.add(failed, name, fmt.Sprintf("it does not work on Azure, where node %s is", node.Name), fmt.Sprintf("write pipeline %s without step %s, or give it a nodeSelector", p.Name, step.Name))
		return
	case provider != awsx.Provider && e.app.Deps.NodeName == "":
		e.add(skipped, name, "its credentials come from the node's metadata service", e.inPod())
		return
	}
	event := sample.Request{Type: p.Events[0]}.Event(e.app.Sources, node, e.source(p.Events[0]), time.Now())
	plan, err := planStep(ctx, *p, step.Name, event, node)
	switch {
	case errors.Is(err, errUnresolved):
		e.add(skipped, name, err.Error(), e.inPod())
	case err != nil:
		e.fault(name, err, fmt.Sprintf("check the settings of step %s in pipeline %s, and the cloud permissions that \"lastcall actions %s\" and the manual list", step.Name, p.Name, name))
	case len(plan.Warnings) > 0:
		e.add(warned, name, strings.Join(plan.Warnings, "\n"), fmt.Sprintf("check the settings of step %s in pipeline %s", step.Name, p.Name))
	default:
		e.add(passed, name, fmt.Sprintf("for node %s it would %s", node.Name, plan.Summary), "")
	}
}

var errUnresolved = errors.New("some of its settings are known only in the pod")

// planStep asks one step for its plan, whatever its condition.
func planStep(ctx context.Context, p engine.Pipeline, name string, event engine.Event, node *corev1.Node) (engine.Plan, error) {
	p.Steps, p.Finally = slices.Concat(p.Steps, p.Finally), nil
	for i := range p.Steps {
		p.Steps[i].If = nil
	}
	step := p.Preview(ctx, event, record.NodeOf(node), func(step *engine.Step, _ bool) bool { return step.Name == name }).Steps[0]
	if handlers.Unresolved(step.Settings) {
		return engine.Plan{}, errUnresolved
	}
	return step.Plan, step.Err
}
