package sqs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/sources/sqs"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// rig has the Node of i-a, in the tagged group "ours" with i-nodeless, and i-foreign in the group "theirs".
type rig struct {
	*testing.T
	cloud   *standin.Cloud
	cluster *kubetest.Cluster
	queue   *standin.Queue
	deps    *deps.Deps
	seen    *depstest.Seen
	sink    *depstest.Sink
	stale   atomic.Bool
}

func withRig(t *testing.T, options standin.QueueOptions, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, cloud: standin.New(), cluster: kubetest.New(), sink: &depstest.Sink{}}
		r.queue = r.cloud.AddQueue("notices", options)
		r.cloud.AddGroup(standin.Group{Name: "ours", Tags: map[string]string{"cluster": "prod"}, Instances: []string{"i-a", "i-nodeless"}, Hooks: []standin.Hook{{Name: "drain"}}})
		r.cloud.AddGroup(standin.Group{Name: "theirs", Tags: map[string]string{"cluster": "test"}, Instances: []string{"i-foreign"}, Hooks: []standin.Hook{{Name: "drain"}, {Name: "logs"}}})
		r.cluster.AddNode("custom-name", func(n *corev1.Node) {
			n.Spec.ProviderID, n.Labels = "aws:///us-east-1a/i-a", map[string]string{"pool": "web"}
		})
		r.deps, r.seen = depstest.New(t, r.cluster.Client())
		r.deps.LeaseValid = func() bool { return !r.stale.Load() }
		r.deps.AWS.Use(r.cloud.Config())
		test(r)
	})
}

func (r *rig) open(settings string) engine.Source {
	r.Helper()
	source, err := sqs.New(r.deps).Open(json.RawMessage(fmt.Sprintf(`{"queueURL":%q%s}`, r.queue.URL, settings)))
	if err != nil {
		r.Fatal(err)
	}
	return source
}

// start takes further settings, each after a comma.
func (r *rig) start(settings string) {
	r.Helper()
	source := r.open(settings)
	depstest.Go(r, func(ctx context.Context) { source.Run(ctx, r.sink) })
	time.Sleep(5 * time.Second)
}

func (r *rig) wantTold(want ...string) {
	r.Helper()
	var got []string
	for _, call := range r.sink.Calls() {
		got = append(got, call.Method+" "+call.Event.InstanceID)
	}
	if !slices.Equal(got, want) {
		r.Errorf("the sink was told %q, want %q", got, want)
	}
}

func (r *rig) wantLeft(want int) {
	r.Helper()
	if got := r.queue.Len(); got != want {
		r.Errorf("%d messages are left, want %d", got, want)
	}
}

func hook(instance, group, name, transition string) string {
	return standin.Lifecycle{Instance: instance, Group: group, Hook: name, Transition: transition, Token: "71514b9d-6a40-4b26-8523-05e7ee35fa40"}.EventBridge()
}
