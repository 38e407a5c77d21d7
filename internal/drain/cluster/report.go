package cluster

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/internal/drain/machine"
	"github.com/lastcall-dev/lastcall/internal/drain/policy"
	"github.com/lastcall-dev/lastcall/internal/drain/result"
	"github.com/lastcall-dev/lastcall/internal/placement"
)

// progressEvery spaces out progress lines, each of which may cost a write to the Node.
const progressEvery = time.Second

// reporter turns what the machine tells into spans, logs, Events, metrics and the progress line.
type reporter struct {
	Job
	spans map[types.UID]trace.Span
	// said counts the times that each thing has come up, so that a drain does not repeat itself.
	said   map[string]int
	line   string
	lineAt time.Time
}

func newReporter(j Job) *reporter {
	return &reporter{Job: j, spans: map[types.UID]trace.Span{}, said: map[string]int{}}
}

// progress returns when to ask again, if it is too soon for another line. Making one goes through all the pods.
func (r *reporter) progress(d *result.Drain) (again time.Time) {
	if again = r.lineAt.Add(progressEvery); time.Now().Before(again) {
		return again
	}
	r.lineAt = time.Now()
	if line := d.Progress(); line != r.line {
		r.line = line
		r.Call.Progress(line)
	}
	return time.Time{}
}

func (r *reporter) entered(ctx context.Context, e machine.Entered) {
	switch e.Stage {
	case machine.InSteps:
		r.span(ctx, e.Pod)
	case machine.KeptServing:
		if name := placement.Name(e.Pod.Object); r.count("kept "+name) == 1 {
			r.Call.Log.Info("A Service's last pod waits for a replacement", "pod", name, "services", e.Pod.Services)
		}
	case machine.Done:
		r.done(ctx, e.Pod)
	}
}

func (r *reporter) report(ctx context.Context, report machine.Report) {
	switch report.What {
	case machine.CannotSettle:
		r.warnOnce("CannotSettle", "Pods leave without settle or keepServing, so requests may fail", report.Err)
	case machine.CannotSurge:
		r.warnOnce("CannotSurge", "Pods leave without getting a replacement first, so their Services may go down", report.Err)
	case machine.CannotLeaveBalancers:
		// The same right to list Services is what settling lacks then.
		if apierrors.IsForbidden(report.Err) {
			r.warnOnce("CannotSettle", "Pods leave without settling and the node stays in its load balancers, so requests may fail", report.Err)
		} else {
			r.cannotLeaveBalancers(report.Err)
		}
	case machine.CannotListRouters:
		r.warnOnce("CannotListRouters", "Load balancers that send straight to pods are not known, so the harm may be understated", report.Err)
	case machine.CannotListExtensions:
		r.warnOnce("CannotListWebhooks", "Mutating webhooks and aggregated APIs are not known, so their pods may leave too soon", report.Err)
	case machine.ServiceDown:
		r.Call.Log.Warn("A Service has no ready endpoint left", "service", report.Service)
	default:
		r.reportPod(ctx, report)
	}
}

func (r *reporter) cannotLeaveBalancers(cause error) {
	r.warnOnce("CannotLeaveLoadBalancers", "The node stays in its load balancers, so requests may fail", cause)
}

func (r *reporter) balancersAnswered(answer machine.BalancersAnswered, err error) {
	switch {
	case err != nil:
		r.cannotLeaveBalancers(err)
	case answer.Labelled:
		r.Call.Log.Info("Took the node out of its load balancers")
	case !answer.Left && r.count("stays in balancers") == 1:
		r.Call.Log.Info("The node stays in its load balancers for now, as no other can take its traffic")
	}
}

func (r *reporter) reportPod(ctx context.Context, report machine.Report) {
	p, name, log := report.Pod, placement.Name(report.Pod.Object), r.Call.Log
	switch report.What {
	case machine.Malformed:
		log.Warn("A pod has a malformed annotation", "pod", name, "error", report.Err)
		r.Deps.Reporter.PodEvent(p.Object, corev1.EventTypeWarning, "InvalidAnnotation", report.Err.Error())
	case machine.CameBack:
		log.Warn("A pod came back to the node, and stays", "pod", name)
	case machine.Blocked:
		log.Info("A pod is blocked", "pod", name, "blockedBy", p.Blocked.By.Text)
		r.podEvent(p, corev1.EventTypeWarning, "EvictionBlocked", "Cannot leave node "+r.Call.Node.Name+": "+p.WhyBlocked())
	case machine.StepsFailed:
		message := fmt.Sprintf("Pod %s leaves although one of its steps failed: %s", name, p.StepError)
		r.Deps.Reporter.PodEvent(p.Object, corev1.EventTypeWarning, "PodStepFailed", message)
		r.warnNodeOfFirstFew("PodStepFailed", message)
	case machine.Surged:
		log.Info("Started a pod's replacement", "pod", name)
		r.span(ctx, p).AddEvent("started its replacement")
		r.Deps.Reporter.PodEvent(p.Object, corev1.EventTypeNormal, "Surging", "Starting a replacement before this pod is evicted")
	case machine.BackInService:
		log.Info("Put a pod back in service", "pod", name)
	case machine.EvictedTooSoon:
		message := fmt.Sprintf("Pod %s was evicted before it was ready to go, %s after that was first asked for", name, report.After.Round(time.Second))
		log.Warn(message)
		r.span(ctx, p).AddEvent("evicted before it was ready")
		r.warnNodeOfFirstFew("EvictedTooSoon", message)
	case machine.Signalled:
		r.signalled(p)
	case machine.DeletionFailed:
		if r.count("deletion") == 1 {
			log.Warn("Cannot delete a blocked pod; trying again", "pod", name, "cause", report.Err)
		}
	case machine.Stuck:
		message := fmt.Sprintf("Pod %s is still Terminating %s after its grace period, and is no longer waited for", name, machine.StuckAfter)
		log.Warn(message)
		r.warnNodeOfFirstFew("PodStuck", message)
	}
}

func (r *reporter) signalled(p *result.Pod) {
	switch name := placement.Name(p.Object); {
	case p.Fate == result.Forced:
		r.forced(p)
		return
	case p.Grace.Cut():
		r.Call.Log.Info("Evicted a pod with a shorter grace period", "pod", name, "grace", p.Grace.Given, "wanted", p.Grace.Wanted)
	default:
		r.Call.Log.Debug("Evicted a pod", "pod", name, "grace", p.Grace.Given)
	}
	r.podEvent(p, corev1.EventTypeNormal, "Evicted", "Evicted from node "+r.Call.Node.Name+" for "+string(r.Call.Event.Type)+", with "+describeGrace(p.Grace))
}

func describeGrace(g result.Grace) string {
	text := "a grace period of " + g.Given.String()
	if g.Cut() {
		text += ", cut from " + g.Wanted.String()
	}
	return text
}

func (r *reporter) forced(p *result.Pod) {
	name, by := placement.Name(p.Object), p.Blocked.By
	r.Call.Log.Warn("Forced a blocked pod off the node", "pod", name, "blockedBy", by.Text, "blockedFor", p.Blocked.Total.Round(time.Millisecond), "grace", p.Grace.Given)
	r.Deps.Reporter.PodForced(string(by.Kind))
	message := fmt.Sprintf("Pod %s was blocked by %s and had no time left to wait: it was stopped with %s", name, by.Text, describeGrace(p.Grace))
	r.podEvent(p, corev1.EventTypeWarning, "PodForced", message)
	// The text of an error may differ for each pod.
	if by.Kind == result.ByError {
		by.Text = ""
	}
	if r.count("forced past "+by.Text) == 1 {
		r.warnNode("PodForced", message)
	}
}

// done ends a pod's span.
func (r *reporter) done(ctx context.Context, p *result.Pod) {
	span := r.span(ctx, p)
	defer span.End()
	delete(r.spans, p.Object.UID)
	span.SetAttributes(attribute.String("lastcall.pod.fate", string(p.Fate)))
	if p.Grace.Given > 0 {
		span.SetAttributes(
			attribute.Int64("lastcall.pod.grace_seconds", int64(p.Grace.Given/time.Second)),
			attribute.Int64("lastcall.pod.wanted_grace_seconds", int64(p.Grace.Wanted/time.Second)),
		)
	}
	if kept := p.Times.KeptServing(); kept > 0 {
		span.SetAttributes(attribute.Float64("lastcall.pod.kept_serving_seconds", kept.Seconds()))
	}
	if settled := p.Times.Settled(); settled > 0 {
		span.SetAttributes(attribute.Float64("lastcall.pod.settled_seconds", settled.Seconds()))
	}
	if p.Blocked.By.Text != "" {
		span.SetAttributes(
			attribute.String("lastcall.pod.blocked_by", p.Blocked.By.Text),
			attribute.Float64("lastcall.pod.blocked_seconds", p.Blocked.Total.Seconds()),
		)
	}
	if p.Grace.CutShort {
		span.SetAttributes(attribute.Bool("lastcall.pod.cut_short", true))
		r.cutShort(p)
	}
	if p.Fate.LeftBehind() {
		span.SetStatus(codes.Error, p.WhyLeft())
	}
}

func (r *reporter) cutShort(p *result.Pod) {
	name := placement.Name(p.Object)
	r.Call.Log.Warn("A pod was cut short", "pod", name, "grace", p.Grace.Given, "wanted", p.Grace.Wanted)
	r.Deps.Reporter.PodCutShort()
	message := fmt.Sprintf("Pod %s wanted %s to stop, got %s, and had not finished", name, p.Grace.Wanted, p.Grace.Given)
	if policy.StoppedByShutdown(p.Object) {
		message = fmt.Sprintf("Pod %s wanted %s to stop, and was killed sooner as the node shut down", name, p.Grace.Wanted)
	}
	r.podEvent(p, corev1.EventTypeWarning, "PodCutShort", message)
	r.warnNodeOfFirstFew("PodCutShort", message)
}

// span starts the pod's span if it has none. Where nothing is recorded, the step's own does as well.
func (r *reporter) span(ctx context.Context, p *result.Pod) trace.Span {
	uid := p.Object.UID
	if r.spans[uid] != nil {
		return r.spans[uid]
	}
	span := trace.SpanFromContext(ctx)
	if span.IsRecording() {
		_, span = span.TracerProvider().Tracer("lastcall").Start(ctx, "pod "+placement.Name(p.Object), trace.WithAttributes(
			attribute.String("k8s.namespace.name", p.Object.Namespace),
			attribute.String("k8s.pod.name", p.Object.Name),
			attribute.String("lastcall.pod.wave", p.Wave),
		))
	}
	r.spans[uid] = span
	return span
}

func (r *reporter) count(what string) int {
	r.said[what]++
	return r.said[what]
}

func (r *reporter) podEvent(p *result.Pod, eventType, reason, message string) {
	if r.Rules.PodEvents {
		r.Deps.Reporter.PodEvent(p.Object, eventType, reason, message)
	}
}

func (r *reporter) warnNode(reason, message string) {
	r.Deps.Reporter.NodeEvent(r.Call.Node, corev1.EventTypeWarning, reason, message)
}

func (r *reporter) warnNodeOfFirstFew(reason, message string) {
	if r.count(reason) <= result.MostNamed {
		r.warnNode(reason, message)
	}
}

func (r *reporter) warnOnce(reason, message string, cause error) {
	if r.count(reason) > 1 {
		return
	}
	if apierrors.IsForbidden(cause) {
		message += "; `lastcall doctor` checks the permissions"
	}
	r.Call.Log.Warn(message, "error", cause)
	r.warnNode(reason, message+": "+cause.Error())
}
