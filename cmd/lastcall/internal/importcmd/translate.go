package importcmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lastcall-dev/lastcall/engine"
)

// translation turns one installation into a configuration.
type translation struct {
	*installation
	config config
	// process is what belongs on lastcall's command line and in its environment.
	process chartValues
	// forChart is set if the result is Helm values, which can hold those too.
	forChart bool
}

func translate(in *installation, forChart bool) (*translation, error) {
	if err := in.faults.Err(); err != nil {
		return nil, err
	}
	in.reviewVersion()
	in.review()
	t := &translation{installation: in, config: config{Version: 1}, forChart: forChart}
	t.webhook()
	if in.mode() == queueMode {
		t.queuePipelines()
	} else {
		t.metadataPipelines()
	}
	t.carryProcess()
	t.carryPod()
	if err := in.faults.Err(); err != nil {
		return nil, err
	}
	if len(t.config.Pipelines) == 0 {
		return nil, errors.New("this installation has every kind of event turned off, so there is nothing to import")
	}
	return t, nil
}

func seconds(n int) string { return fmt.Sprintf("%ds", n) }

func (t *translation) add(p pipeline) { t.config.Pipelines = append(t.config.Pipelines, p) }

func (t *translation) metadataPipelines() {
	t.config.Sources.IMDS = &struct{}{}
	if t.on("enable-spot-interruption-draining") {
		p := t.pipeline("spot", engine.SpotInterruption, true)
		// The old handler starts this long before the interruption, of which it has two minutes' notice.
		if lead := t.number("node-termination-grace-period"); lead > 0 && lead < 120 {
			p.StartBefore = seconds(lead)
		}
		t.add(p)
	}
	if drains := t.on("enable-rebalance-draining"); drains || t.on("enable-rebalance-monitoring") {
		t.add(t.pipeline("rebalance", engine.RebalanceRecommendation, drains))
	}
	if t.on("enable-scheduled-event-draining") {
		t.add(t.pipeline("maintenance", engine.ScheduledMaintenance, true))
	}
	if t.on("enable-asg-lifecycle-draining") {
		// In this mode the old handler ignores warm pools, and leaves the hook to time out.
		p := t.pipeline("scale-in", engine.LifecycleTerminate, true)
		p.If = `event.effect == "terminate"`
		t.add(p)
	}
}

func (t *translation) queuePipelines() {
	t.queue()
	t.add(t.pipeline("spot", engine.SpotInterruption, true))
	t.add(t.pipeline("rebalance", engine.RebalanceRecommendation, true))
	t.add(t.pipeline("maintenance", engine.ScheduledMaintenance, true))
	t.add(t.scaleIn())
	if t.config.Sources.SQS.GroupTag != "" {
		t.add(pipeline{Name: "launch", Events: []engine.EventType{engine.LifecycleLaunch}, Steps: append([]step{{Uses: "node.ready"}}, t.completion()...)})
	}
	t.add(t.pipeline("state-change", engine.InstanceStateChange, true))
}

func (t *translation) queue() {
	q := &queue{QueueURL: literal(t.text("queue-url")), Shared: !t.on("delete-sqs-msg-if-node-not-found")}
	t.config.Sources.SQS = q
	switch url := t.settings["queue-url"]; {
	case url.from != nil:
		q.QueueURL = t.reference("QUEUE_URL", url)
	case url.value == "":
		q.QueueURL = "${QUEUE_URL}"
		t.note(toDo, "QUEUE_URL", "the input names no queue: set this variable to the queue's URL")
	}
	if t.on("check-tag-before-draining") {
		q.GroupTag = literal(t.text("managed-tag"))
		t.note(differs, t.called("managed-tag"), "it is now groupTag, which is read from the Auto Scaling group, and only for an instance with no Node; "+
			"every Node of the cluster is handled, tagged or not, unless you give sqs a nodeSelector")
	} else {
		t.note(differs, t.called("check-tag-before-draining"), "with no tag, lastcall cannot tell whose an instance with no Node is, "+
			"so it completes no launch hook; give sqs a groupTag to have that")
	}
	t.note(toDo, "IAM role", "lastcall also needs sqs:ChangeMessageVisibility, sqs:GetQueueAttributes and autoscaling:DescribeLifecycleHooks; lastcall doctor checks the role")
}

func (t *translation) scaleIn() pipeline {
	p := t.pipeline("scale-in", engine.LifecycleTerminate, true)
	p.Steps = append(p.Steps, t.completion()...)
	interval, until := t.number("heartbeat-interval"), t.number("heartbeat-until")
	if interval > 0 {
		beat := step{Uses: "lifecycle.heartbeat", Background: true, With: settings{Interval: seconds(interval)}}
		if until > 0 {
			beat.With.Until = seconds(until)
		}
		p.Steps = slices.Insert(p.Steps, 0, beat)
	} else if until > 0 {
		t.note(notCarried, t.called("heartbeat-until"), "it has no effect without %s", t.called("heartbeat-interval"))
	}
	// The hook sets the deadline.
	p.Timeout = ""
	if workers := t.number("workers"); t.changed("workers") && workers > 0 {
		p.Concurrency = &concurrency{Limit: workers}
		t.note(differs, t.called("workers"), "it limits only the scale-in pipeline; other notices never wait for a turn")
	} else {
		t.note(differs, t.called("workers"), "all nodes are handled at once, not ten at a time; to limit that, give a pipeline concurrency")
	}
	return p
}

func (t *translation) completion() (steps []step) {
	if delay := t.number("complete-lifecycle-action-delay-seconds"); delay > 0 {
		steps = append(steps, step{Uses: "wait", With: settings{Duration: seconds(delay)}})
	}
	return append(steps, step{Uses: "lifecycle.complete"})
}

// pipeline has the steps that the old handler takes for any event, in its order.
func (t *translation) pipeline(name string, event engine.EventType, drains bool) pipeline {
	p := pipeline{Name: name, Events: []engine.EventType{event}, Steps: t.taint(event)}
	if t.config.StepGroups != nil {
		p.Finally = []step{{Include: "notify"}}
	}
	if event == engine.ScheduledMaintenance {
		t.note(differs, "scheduled maintenance", "it is acted on at once, as before, even weeks ahead; startBefore: 30m on its pipeline would wait")
	}
	if !drains || t.on("cordon-only") {
		p.Steps = append(p.Steps, step{Uses: "cordon"})
		return p
	}
	if t.on("exclude-from-load-balancers") {
		p.Steps = append(p.Steps, step{Uses: "label", With: settings{Labels: map[string]string{"node.kubernetes.io/exclude-from-external-load-balancers": oldName}}})
	}
	p.Steps = append(p.Steps, step{Uses: "cordon"}, t.drain())
	// A run with no deadline has an hour by default.
	if limit := t.number("node-termination-grace-period"); limit > 3600 && event != engine.SpotInterruption {
		p.Timeout = seconds(limit)
	}
	if t.on("enable-out-of-service-taint") {
		p.Steps = append(p.Steps, step{Name: "out-of-service", Uses: "taint", With: settings{Key: "node.kubernetes.io/out-of-service", Value: "nodeshutdown", Effect: "NoExecute"}})
		t.note(differs, t.called("enable-out-of-service-taint"), "the taint follows the drain, as before, while the machine may still run, which can corrupt volumes; "+
			"the example out-of-service.yaml waits until it is off")
	}
	return p
}

var taintNames = map[engine.EventType]string{
	engine.SpotInterruption:        "spot-itn",
	engine.RebalanceRecommendation: "rebalance-recommendation",
	engine.ScheduledMaintenance:    "scheduled-maintenance",
	engine.LifecycleTerminate:      "asg-lifecycle-termination",
}

func (t *translation) taint(event engine.EventType) []step {
	if !t.on("taint-node") || taintNames[event] == "" {
		return nil
	}
	effect := t.text("taint-effect")
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		effect = "NoSchedule"
		t.note(notCarried, t.called("taint-effect"), "it is no effect that a taint can have, so NoSchedule is used, as before")
	}
	return []step{{Uses: "taint", ContinueOnError: true, With: settings{Key: oldName + "/" + taintNames[event], Value: "{{ .event.id }}", Effect: effect, Sanitize: true}}}
}

func (t *translation) drain() step {
	with := settings{Force: "never", IgnoreDoNotDisrupt: true, PodEvents: t.on("emit-kubernetes-events")}
	t.note(differs, "drain", "force: never keeps to every budget, as before, so a blocked pod dies with the machine; remove it to have such a pod stopped in time. "+
		"ignoreDoNotDisrupt evicts pods that are marked safe-to-evict: \"false\" or do-not-disrupt, as before")
	if grace := t.number("pod-termination-grace-period"); grace >= 0 {
		if with.GracePeriod = seconds(max(grace, 1)); grace == 0 {
			t.note(differs, t.called("pod-termination-grace-period"), "pods get 1s, since with none they would be forgotten before they have stopped")
		}
	}
	if t.changed("node-termination-grace-period") {
		t.note(differs, t.called("node-termination-grace-period"), "the old handler began the drain again each time that this passed; "+
			"lastcall makes one drain, which lasts until the event's deadline, or at least an hour if there is none")
	}
	if with.PodEvents {
		t.note(differs, t.called("emit-kubernetes-events"), "Events have other reasons, such as RunStarted and Evicted")
	}
	return step{Uses: "drain", With: with}
}
