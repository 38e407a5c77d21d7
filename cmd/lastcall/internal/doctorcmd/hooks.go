package doctorcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/handlers"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/sample"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/pipelines"
)

const (
	// Auto Scaling's global timeout is so many heartbeat timeouts, up to the longest hold.
	mostHeartbeats = 100
	longestHold    = 48 * time.Hour
	longestTimeout = 2 * time.Hour

	hookFix = "check that Auto Scaling is in reach, in the region and account of the nodes"
)

var hookEvents = []engine.EventType{engine.LifecycleTerminate, engine.LifecycleLaunch}

func (e *exam) source(eventType engine.EventType) pipelines.Source {
	source, _ := e.handler.Source(eventType)
	return source
}

// hooks checks each Auto Scaling group that has a node which the handler would hear of.
func (e *exam) hooks(ctx context.Context) {
	const name = "lifecycle hooks"
	source := e.source(engine.LifecycleTerminate)
	var queue struct{ GroupTag string }
	_ = json.Unmarshal(source.Settings, &queue) // only a queue has the setting
	hooked := slices.ContainsFunc(e.handler.Pipelines, func(p *engine.Pipeline) bool {
		return slices.ContainsFunc(p.Events, func(t engine.EventType) bool { return slices.Contains(hookEvents, t) })
	})
	nodes := slices.DeleteFunc(slices.Clone(e.nodes), func(node *corev1.Node) bool {
		return kube.InstanceOf(node).Provider != awsx.Provider || !handlers.Watches(source, node)
	})
	if source.Type == nil || len(nodes) == 0 || !hooked && queue.GroupTag == "" {
		return
	}
	if !e.reachesAWS(ctx) {
		e.add(skipped, name, "they need AWS credentials", "")
		return
	}
	groups, err := e.groupsOf(ctx, nodes)
	if err != nil {
		e.fault(name, err, hookFix)
		return
	}
	if len(groups) == 0 {
		e.add(skipped, name, "no node is in an Auto Scaling group", "")
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		if queue.GroupTag != "" && !strings.Contains(queue.GroupTag, "${") {
			e.groupTag(ctx, group, groups[group], queue.GroupTag)
		}
		for _, eventType := range hookEvents {
			e.hook(ctx, group, groups[group], eventType)
		}
	}
}

// groupsOf returns the first node of each group.
func (e *exam) groupsOf(ctx context.Context, nodes []*corev1.Node) (map[string]*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	names := make([]string, len(nodes))
	// Questions that are asked together share their calls.
	asking, ctx := errgroup.WithContext(ctx)
	for i, node := range nodes {
		asking.Go(func() error {
			in := kube.InstanceOf(node)
			region, err := e.app.Deps.AWS.In(ctx, in.Region)
			if err == nil {
				names[i], err = region.Groups.Of(ctx, in.ID)
			}
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	groups := map[string]*corev1.Node{}
	for i, name := range names {
		if name != "" && groups[name] == nil {
			groups[name] = nodes[i]
		}
	}
	return groups, nil
}

func (e *exam) groupTag(ctx context.Context, group string, node *corev1.Node, tag string) {
	name := "tag of group " + group
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	region, err := e.app.Deps.AWS.In(ctx, kube.InstanceOf(node).Region)
	tagged := false
	if err == nil {
		tagged, err = region.Groups.HasTag(ctx, group, tag)
	}
	switch {
	case err != nil:
		e.fault(name, err, hookFix)
	case !tagged:
		e.add(warned, name, fmt.Sprintf("it lacks %s, so the hooks of its instances that have no Node are never completed", tag), "give the group that tag, or correct groupTag")
	}
}

func (e *exam) hook(ctx context.Context, group string, node *corev1.Node, eventType engine.EventType) {
	name := fmt.Sprintf("%s hook of group %s", strings.TrimPrefix(string(eventType), "lifecycle-"), group)
	source, emitted := e.handler.Source(eventType)
	event := sample.Request{Type: eventType}.Event(e.app.Sources, node, source, time.Now())
	event.Group = group
	p, _ := engine.Match(e.handler.Pipelines, engine.Scope{Event: event, Node: record.NodeOf(node)})
	if p == nil || !emitted {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	event, err := e.app.Resolve(ctx, event, p)
	if err != nil {
		e.fault(name, err, hookFix)
		return
	}
	if event.Deadline.IsZero() {
		// Few groups have a launch hook, and nothing is lost without one.
		if eventType == engine.LifecycleTerminate {
			e.add(warned, name, fmt.Sprintf("there is none, so a scale-in does not wait for pipeline %s", p.Name),
				fmt.Sprintf("aws autoscaling put-lifecycle-hook --auto-scaling-group-name %q --lifecycle-hook-name lastcall-terminate --lifecycle-transition %s --heartbeat-timeout 300 --default-result CONTINUE", group, awsx.Terminating))
		}
		return
	}

	uses := map[string]bool{}
	for _, step := range slices.Concat(p.Steps, p.Finally) {
		if !strings.HasPrefix(step.Action.Name, "lifecycle.") {
			continue
		}
		uses[step.Action.Name] = true
		switch plan, err := planStep(ctx, *p, step.Name, event, node); {
		case errors.Is(err, errUnresolved):
			e.add(skipped, name, fmt.Sprintf("step %s: %v", step.Name, err), e.inPod())
			return
		case err != nil:
			e.fault(name, err, hookFix)
			return
		case len(plan.Warnings) == 0:
		case plan.NothingToDo != nil && eventType == engine.LifecycleLaunch, errors.Is(plan.NothingToDo, awsx.ErrHookOfEKS):
			e.add(skipped, name, plan.Warnings[0], "if one of them is meant for lastcall, list it in hookNames")
			return
		case plan.NothingToDo != nil:
			e.add(failed, name, plan.Warnings[0], "list lastcall's hook in hookNames, of the sqs source or of the lifecycle steps")
			return
		default:
			e.add(warned, name, strings.Join(plan.Warnings, "\n"), "correct the settings of step "+step.Name)
		}
	}
	hold := event.Deadline.Sub(event.NoticeTime)
	holds := "it holds an instance for " + humanize.Duration(hold)
	switch {
	case hold < p.Timeout:
		e.add(failed, name, fmt.Sprintf("%s, less than the %s timeout of pipeline %s", holds, humanize.Duration(p.Timeout), p.Name), longerHold(p, uses["lifecycle.heartbeat"]))
	case !uses["lifecycle.complete"]:
		e.add(warned, name, fmt.Sprintf("%s, and pipeline %s never completes it", holds, p.Name), "end the pipeline's steps with lifecycle.complete")
	default:
		e.add(passed, name, fmt.Sprintf("%s, which covers pipeline %s", holds, p.Name), "")
	}
}

func longerHold(p *engine.Pipeline, beats bool) string {
	const lower = "lower the pipeline's timeout"
	switch {
	case p.Timeout > longestHold:
		return lower + ": no hook holds an instance for more than 48 hours"
	case beats:
		return fmt.Sprintf("raise the hook's heartbeat timeout to at least %d seconds (it holds for %d of those, or as the heartbeat's until allows), or %s",
			(p.Timeout+mostHeartbeats*time.Second-1)/(mostHeartbeats*time.Second), mostHeartbeats, lower)
	case p.Timeout <= longestTimeout:
		return fmt.Sprintf("begin the pipeline with lifecycle.heartbeat in the background, raise the hook's heartbeat timeout to %d seconds, or %s", p.Timeout/time.Second, lower)
	}
	return "begin the pipeline with lifecycle.heartbeat in the background, or " + lower
}
