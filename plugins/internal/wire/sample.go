package wire

import (
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// SampleCall is a first attempt during a made-up spot interruption, for trying an action out.
func SampleCall() *engine.Call {
	const instance = "i-0123456789abcdef0"
	now := time.Now()
	call := &engine.Call{Step: "step", IdempotencyKey: "sample-run-step", Attempt: 1, Started: now}
	call.Event = engine.Event{
		ID: "sample-event", Type: engine.SpotInterruption, Source: "imds", Provider: "aws", InstanceID: instance,
		Region: "us-east-1", Zone: "us-east-1a", Effect: engine.EffectTerminate,
		NoticeTime: now, Deadline: now.Add(2 * time.Minute), Attributes: map[string]string{},
	}
	call.Node = engine.Node{
		Name: "node-1", ProviderID: "aws:///us-east-1a/" + instance, Ready: true,
		Labels: map[string]string{"kubernetes.io/hostname": "node-1"}, Annotations: map[string]string{}, Conditions: map[string]string{"Ready": "True"},
	}
	call.Run = engine.RunInfo{ID: "sample-run", Pipeline: "sample", Outcome: engine.Running, Started: now}
	call.Steps = map[string]engine.StepResult{}
	return call
}

// SamplePod is a made-up pod for that call. Its address is this machine's, so that trying an action reaches nobody else.
func SamplePod() *engine.Pod {
	return &engine.Pod{
		Namespace: "default", Name: "app-0", UID: "sample-pod", IP: "127.0.0.1", Labels: map[string]string{"app": "app"}, Annotations: map[string]string{},
		Owner: engine.Owner{Kind: "StatefulSet", Name: "app"}, Deadline: time.Now().Add(time.Minute),
	}
}
