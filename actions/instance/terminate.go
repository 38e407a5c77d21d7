// Package instance has the action that ends a machine through its cloud's API.
package instance

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	callTimeout  = 10 * time.Second
	pollInterval = 2 * time.Second
	warmInterval = time.Minute
)

type config struct {
	Shrink   bool   `json:"shrink" doc:"Lower the size of the instance's group by one, so that nothing replaces it."`
	Endpoint string `json:"endpoint" default:"https://compute.googleapis.com" doc:"The Compute Engine API's URL. On AWS, use AWS_ENDPOINT_URL."`
}

type outputs struct {
	Result string `json:"result,omitempty" doc:"What became of the instance: terminated, gone if it had left already, or replaced if its name now belongs to a newer VM."`
	Group  string `json:"group,omitempty" doc:"The instance's managed group or Auto Scaling group."`
}

const (
	resultTerminated = "terminated"
	resultGone       = "gone"
	resultReplaced   = "replaced"
)

// A cloud is one instance at its provider.
type cloud interface {
	terminate(ctx context.Context) (outputs, error)
	plan(ctx context.Context) (engine.Plan, error)
}

// Terminate returns the instance.terminate action.
func Terminate(d *deps.Deps) *engine.Action {
	return define(d, sync.OnceValue(func() *googleClient { return newGoogleClient(d.Metadata.GCE()) }))
}

func define(d *deps.Deps, google func() *googleClient) *engine.Action {
	return engine.Define(engine.Definition[config, outputs]{
		Name:    "instance.terminate",
		Summary: "Terminates the instance, on GCE or AWS.",
		Doc: "A group replaces the instance unless `shrink` is set. An instance that is already gone is a success.\n\n" +
			"On GCE it deletes a plain VM or a member of a managed group, and waits until the VM is gone. " +
			"It leaves alone a VM of the same name that was created or started after the event.\n\n" +
			"On AWS the instance must be in an Auto Scaling group. The step ends once the group is terminating it, " +
			"and does not wait for lifecycle hooks.",
		Traits: engine.Destructive,
		Permissions: []engine.Permission{
			awsx.Allow("", "autoscaling:DescribeAutoScalingInstances"),
			awsx.Allow(awsx.Group, "autoscaling:TerminateInstanceInAutoScalingGroup"),
			{API: "GCE", Verbs: []string{"compute.instances.get", "compute.instances.delete", "compute.zoneOperations.get"}},
			{API: "GCE", Verbs: []string{"compute.instanceGroupManagers.update", "compute.regionOperations.get"}, If: "shrink", Why: "The second is for a regional group."},
		},
		Validate: func(c config) error { return metadata.CheckEndpoint(c.Endpoint) },
		Fit:      fit,
		Run: func(ctx context.Context, call *engine.Call, c config) (outputs, error) {
			target, err := cloudOf(d, google, call, c)
			if err != nil {
				return outputs{}, err
			}
			return target.terminate(ctx)
		},
		Plan: func(ctx context.Context, call *engine.Call, c config) (engine.Plan, error) {
			target, err := cloudOf(d, google, call, c)
			if err != nil {
				return engine.Plan{}, err
			}
			return target.plan(ctx)
		},
		Warm: func(ctx context.Context, _ config) { warm(ctx, d, google) },
	})
}

func fit(_ config, at engine.Placement) error {
	if _, azure := at.Sources["azure"]; azure {
		return engine.Invalid("", "instance.terminate works on GCE and AWS, and this agent is on Azure; use azure.approve")
	}
	if at.Finally {
		return &engine.FieldError{Warning: true, Message: "in finally, instance.terminate ends the instance even after a failed drain or a withdrawn event; make it an ordinary step"}
	}
	return nil
}

func cloudOf(d *deps.Deps, google func() *googleClient, call *engine.Call, c config) (cloud, error) {
	in := kube.InstanceOf(&corev1.Node{Spec: corev1.NodeSpec{ProviderID: call.Node.ProviderID}})
	switch {
	case in.Provider == "gce":
		return &vm{api: compute{google(), c.Endpoint, in.Project}, call: call, zone: in.Zone, name: in.ID, shrink: c.Shrink}, nil
	case in.Provider == awsx.Provider:
		return ec2Instance{d.AWS, call, in.ID, c.Shrink}, nil
	case call.Node.ProviderID == "" && call.Event.Provider == awsx.Provider:
		return ec2Instance{d.AWS, call, call.Event.InstanceID, c.Shrink}, nil
	}
	return nil, engine.Permanent(fmt.Errorf("cannot terminate %s: its Node's provider ID is %q, and only gce:// and aws:// are supported", call.Event.InstanceID, call.Node.ProviderID))
}

// warm keeps credentials at hand for the clouds that Nodes are on, and asks nothing of any other.
func warm(ctx context.Context, d *deps.Deps, google func() *googleClient) {
	if d.Nodes == nil {
		return
	}
	select {
	case <-d.Nodes.Synced():
	case <-ctx.Done():
		return
	}
	var warming sync.WaitGroup
	defer warming.Wait()
	warmers := map[string]func(context.Context){
		"gce":         func(ctx context.Context) { google().warm(ctx, d.Log) },
		awsx.Provider: func(ctx context.Context) { d.AWS.Warm(ctx) },
	}
	for found := false; !found; {
		for _, node := range d.Nodes.All() {
			provider := kube.InstanceOf(node).Provider
			if warmer := warmers[provider]; warmer != nil {
				delete(warmers, provider)
				warming.Go(func() { warmer(ctx) })
				found = true
			}
		}
		if !found && !timeutil.Sleep(ctx, warmInterval) {
			return
		}
	}
}

// until asks again and again until it is done, fails, or ctx ends.
func until(ctx context.Context, what string, ask func() (done bool, err error)) error {
	for {
		if done, err := ask(); done || err != nil {
			return err
		}
		if !timeutil.Sleep(ctx, pollInterval) {
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		}
	}
}

func sizeNote(group string, shrink bool) string {
	if shrink {
		return ", and shrink " + group + " by one"
	}
	return ", which " + group + " will replace"
}
