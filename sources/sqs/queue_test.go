package sqs_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/sources/sqs"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

var plain standin.QueueOptions

func TestKnownNodeIsNotifiedAtOnceWithNoOtherCall(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.start(`,"groupTag":"cluster=prod"`)
		requests := len(r.cluster.Requests(""))
		r.queue.Send(standin.Spot("i-a", "terminate"))
		r.queue.Send(hook("i-a", "ours", "drain", ""))
		time.Sleep(50 * time.Millisecond)
		r.wantTold("Notify i-a", "Notify i-a")
		time.Sleep(time.Second)
		r.wantLeft(0)
		if r.cloud.Count("autoscaling") > 0 || len(r.cluster.Requests("")) > requests {
			r.Errorf("calls: %v %v", r.cloud.Calls("autoscaling"), r.cluster.Requests(""))
		}
	})
}

func TestMessageStaysHiddenUntilItsEventIsRecorded(t *testing.T) {
	withRig(t, standin.QueueOptions{MaxReceives: 2}, func(r *rig) {
		r.sink.Recorded = make(chan struct{})
		r.start("")
		r.queue.Send(standin.Spot("i-a", "terminate"))
		time.Sleep(5 * time.Minute)
		if left := r.queue.Messages(); len(left) != 1 || left[0].Receives != 1 || time.Until(left[0].VisibleAt) > 10*time.Second {
			r.Fatalf("the queue has %+v", left)
		}
		close(r.sink.Recorded)
		time.Sleep(time.Second)
		r.wantLeft(0)
		r.wantTold("Notify i-a")
	})
}

func TestLeaderInDoubtLetsMessagesReappearAndDeletesWithTheNewestReceipt(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.sink.Recorded = make(chan struct{})
		r.start("")
		r.queue.Send(standin.Spot("i-a", "terminate"))
		time.Sleep(20 * time.Second)
		r.stale.Store(true)
		time.Sleep(11 * time.Second)
		if receives := r.queue.Messages()[0].Receives; receives != 2 {
			r.Errorf("delivered %d times", receives)
		}
		r.queue.Duplicate()
		time.Sleep(time.Second)
		close(r.sink.Recorded)
		time.Sleep(time.Second)
		r.wantLeft(0)
		r.wantTold("Notify i-a")
	})
}

func TestEntriesThatFailWithinABatchAreTriedAgain(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.start("")
		r.queue.FailEntries(2)
		r.queue.Send(standin.Rebalance("i-a"))
		time.Sleep(2 * time.Second)
		r.wantLeft(0)
		r.wantTold("Notify i-a")
	})
}

func TestBacklogGetsMoreReceiversAndBatchedDeletes(t *testing.T) {
	withRig(t, standin.QueueOptions{LargestBatch: 2}, func(r *rig) {
		r.start("")
		for i := range 200 {
			r.cluster.AddNode(fmt.Sprint(i))
		}
		time.Sleep(time.Second)
		for i := range 200 {
			r.queue.Send(standin.Spot(fmt.Sprint("i-", i), "terminate"))
		}
		// One receiver would take two seconds.
		time.Sleep(400 * time.Millisecond)
		if told := len(r.sink.Calls()); told != 200 {
			r.Errorf("%d of 200 were notified", told)
		}
		time.Sleep(30 * time.Second)
		r.wantLeft(0)
		busy := r.cloud.Count("ReceiveMessage")
		time.Sleep(200 * time.Second)
		if deletes, idle := r.cloud.Count("DeleteMessageBatch"), r.cloud.Count("ReceiveMessage")-busy; deletes > 30 || idle > 10 {
			r.Errorf("%d deletes, and %d receives while idle", deletes, idle)
		}
	})
}

func TestJunkIsCountedOnceDelaysNothingAndIsLeftToTheDeadLetterPolicy(t *testing.T) {
	for title, c := range map[string]struct {
		maxReceives, dead, left int
		denied                  bool
	}{
		"with a policy":     {maxReceives: 8, dead: 31},
		"without one":       {},
		"if it cannot tell": {denied: true, left: 31},
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, standin.QueueOptions{MaxReceives: c.maxReceives}, func(r *rig) {
				if c.denied {
					r.cloud.Fail(standin.Fault{Action: "GetQueueAttributes", Code: "AccessDenied"})
				}
				r.start("")
				for range 30 {
					r.queue.Send("<html>")
				}
				r.queue.Send(strings.Repeat("x", 600<<10))
				r.queue.Send(standin.HookTest("ours"))
				r.queue.Send(standin.SNS(standin.Spot("i-a", "terminate")))
				time.Sleep(100 * time.Millisecond)
				r.wantTold("Notify i-a")
				time.Sleep(time.Second)
				r.wantLeft(31)
				time.Sleep(90 * time.Second)
				r.wantLeft(c.left)
				if dead, counted := len(r.queue.Dead()), r.seen.Count("malformed/sqs"); dead != c.dead || counted != 31 {
					r.Errorf("%d dead letters, %d counted", dead, counted)
				}
			})
		})
	}
}

func TestDryRunOnlyReceives(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.deps.DryRun = true
		r.start("")
		for _, body := range []string{standin.Spot("i-a", "terminate"), standin.Rebalance("i-foreign"), standin.HookTest("ours"), "junk"} {
			r.queue.Send(body)
		}
		time.Sleep(time.Minute)
		r.wantLeft(4)
		if len(r.sink.Calls()) == 0 || r.cloud.Count("sqs") != r.cloud.Count("ReceiveMessage")+r.cloud.Count("GetQueueAttributes") {
			r.Errorf("told %v; calls %v", r.sink.Calls(), r.cloud.Calls("sqs"))
		}
	})
}

func TestReadinessNamesAFaultAndTheSourceOutlastsIt(t *testing.T) {
	for want, fault := range map[string]standin.Fault{
		"sqs:ReceiveMessage": {Code: "AccessDenied"},
		"kms:Decrypt":        {Code: "KmsAccessDenied"},
		"check queueURL":     {Code: "QueueDoesNotExist"},
		"deadline exceeded":  {Hang: true},
	} {
		withRig(t, plain, func(r *rig) {
			lift := r.cloud.Fail(fault)
			r.start("")
			time.Sleep(time.Minute)
			if err := r.seen.Parts()["source/sqs"]; err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("health is %v, want %q", err, want)
			}
			lift()
			r.queue.Send(standin.Rebalance("i-a"))
			time.Sleep(20 * time.Second)
			r.wantTold("Notify i-a")
			if err := r.seen.Parts()["source/sqs"]; err != nil {
				r.Errorf("still unhealthy: %v", err)
			}
		})
	}
}

func TestCheckTriesPermissionsAndReceivesNothing(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		source := r.open(`,"groupTag":"cluster"`)
		lift := r.cloud.Fail(standin.Fault{Action: "DescribeTags", Code: "AccessDenied"})
		if err := source.Check(r.Context()); err == nil || !strings.Contains(err.Error(), "autoscaling:DescribeTags") {
			r.Errorf("got %v", err)
		}
		lift()
		if err := source.Check(r.Context()); err != nil || r.cloud.Count("ReceiveMessage") > 0 {
			r.Errorf("error %v, calls %v", err, r.cloud.Calls(""))
		}
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	const queue = `"queueURL":"https://sqs.eu-west-1.amazonaws.com/1/q"`
	for settings, want := range map[string]string{
		`"queueURL":"arn:aws:sqs:eu-west-1:1:q"`: "queueURL",
		`"queueURL":"https://sqs/1/q.fifo"`:      "queueURL",
		queue + `,"groupTag":"=prod"`:            "groupTag",
		queue + `,"hookNames":["a,b"]`:           "hookNames.0",
		queue + `,"nodeSelector":"a in"`:         "nodeSelector",
		queue + `,"releaseFor":"0s"`:             "releaseFor",
	} {
		if err := sqs.New(&deps.Deps{}).Validate(json.RawMessage("{" + settings + "}")); err == nil || !strings.HasPrefix(err.Error(), want+": ") {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}
