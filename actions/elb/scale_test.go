package elb_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// account has 500 target groups, of which five, on both pages, hold the cluster's 20 nodes.
func (r *rig) account() (steps []*depstest.Step, ours []*standin.Balancer) {
	var ids []string
	for i := range 20 {
		steps, ids = append(steps, r.node(fmt.Sprint(i))), append(ids, fmt.Sprint("i-", i))
	}
	for i := range 500 {
		if name := fmt.Sprint("group", i); i%100 == 99 {
			ours = append(ours, r.balancer(options{Name: name, Tags: map[string]string{"cluster": "prod"}}, ids...))
		} else {
			r.balancer(options{Name: name}, "i-other")
		}
	}
	return steps, ours
}

func (r *rig) warm(settings string, d time.Duration) {
	depstest.Go(r, func(ctx context.Context) { r.action.Warm(ctx, json.RawMessage(settings)) })
	time.Sleep(d)
}

func (r *rig) runAll(steps []*depstest.Step, settings string) time.Duration {
	var all sync.WaitGroup
	began := time.Now()
	for _, step := range steps {
		all.Go(func() { r.run(step, settings) })
		time.Sleep(2 * time.Millisecond)
	}
	all.Wait()
	return time.Since(began)
}

func TestTwentyNodesShareOneScanOfFiveHundredTargetGroups(t *testing.T) {
	for title, c := range map[string]struct {
		settings string
		warm     time.Duration
		calls    int
		within   time.Duration
	}{
		"cold":         {`{"wait":false}`, 0, 520, 65 * time.Second},
		"cold, by tag": {`{"wait":false,"tags":{"cluster":"prod"}}`, 0, 45, 2 * time.Second},
		"warm":         {`{"wait":false}`, 9 * time.Minute, 40, time.Second},
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, func(r *rig) {
				steps, ours := r.account()
				if c.warm > 0 {
					r.warm(c.settings, c.warm)
				}
				upkeep := r.cloud.Count("elbv2")
				if upkeep > int(c.warm.Seconds())+5 {
					r.Errorf("%d calls in %s of upkeep", upkeep, c.warm)
				}
				took := r.runAll(steps, c.settings)
				calls, removals := r.cloud.Count("elbv2")-upkeep, r.cloud.Count("DeregisterTargets")
				if throttled := r.cloud.Count("ThrottlingException"); took > c.within || calls > c.calls || removals > 10 || throttled > 0 {
					r.Errorf("took %s and %d calls, of which %d removals and %d throttled", took, calls, removals, throttled)
				}
				for _, group := range ours {
					r.want(group, "")
				}
			})
		})
	}
}

func TestWhatIsNewerThanTheIndexIsStillFound(t *testing.T) {
	withRig(t, func(r *rig) {
		r.node("old")
		var groups []*standin.Balancer
		for i := range 30 {
			groups = append(groups, r.balancer(options{Name: fmt.Sprint("group", i)}, "i-old"))
		}
		r.warm("", 40*time.Second)
		step := r.node("new")
		groups = append(groups, r.balancer(options{Name: "later"}, "i-old"))
		for _, group := range groups {
			group.Register("i-new")
		}
		r.run(step, "")
		for _, group := range groups {
			r.want(group, "i-old:80 healthy")
		}
	})
}

func TestVanishedInstanceDoesNotFailTheOthersInItsBatch(t *testing.T) {
	withRig(t, func(r *rig) {
		group := r.balancer(options{Name: "web"}, "i-a", "i-gone")
		r.cloud.AddGroup(standin.Group{Name: "workers", Instances: []string{"i-gone"}})
		r.cloud.Terminate("i-gone")
		r.runAll([]*depstest.Step{r.node("a"), r.node("gone")}, `{"wait":false}`)
		r.want(group, "i-gone:80 healthy")
	})
}

func TestUndoOfFiveHundredRegistrationsFitsOnTheNode(t *testing.T) {
	withRig(t, func(r *rig) {
		for i := range 500 {
			r.balancer(options{Name: fmt.Sprint("group", i), Port: 30000 + i}, "i-a")
		}
		step := r.node("a")
		r.run(step, `{"wait":false}`)
		r.undo(step, "")
		if size, registered := len(step.Recall()), r.cloud.Count("RegisterTargets"); size > 16<<10 || registered != 500 || r.cloud.Count("ThrottlingException") > 0 {
			r.Errorf("%d bytes, %d registered, %d throttled", size, registered, r.cloud.Count("ThrottlingException"))
		}
	})
}
