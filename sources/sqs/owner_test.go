package sqs_test

import (
	"fmt"
	"testing"
	"time"

	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

const tagged = `,"groupTag":"cluster=prod"`

func TestWhatTheSinkIsToldOnAQueueOfOurOwn(t *testing.T) {
	maintenance := standin.Health{Start: time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC), Entities: []string{"i-foreign", "i-a"}, Resolved: []string{"i-b"}}
	for title, c := range map[string]struct {
		settings, body string
		told           []string
	}{
		"no Node and no groupTag":  {"", hook("i-nodeless", "ours", "drain", ""), nil},
		"never joined, but ours":   {tagged, hook("i-nodeless", "ours", "drain", ""), []string{"Notify i-nodeless"}},
		"group has to be found":    {tagged, standin.Spot("i-nodeless", "stop"), []string{"Notify i-nodeless"}},
		"another cluster's hook":   {tagged, hook("i-foreign", "theirs", "drain", ""), nil},
		"in no group":              {tagged, standin.Rebalance("i-alone"), nil},
		"hook is named":            {`,"hookNames":["drain"]`, hook("i-a", "ours", "drain", ""), []string{"Notify i-a"}},
		"hook is not named":        {`,"hookNames":["drain"]`, hook("i-a", "ours", "logs", ""), nil},
		"selected":                 {`,"nodeSelector":"pool=web"`, standin.Rebalance("i-a"), []string{"Notify i-a"}},
		"not selected, but tagged": {tagged + `,"nodeSelector":"pool=db"`, standin.Rebalance("i-a"), nil},
		"launch with a selector":   {tagged + `,"nodeSelector":"pool=db"`, hook("i-new", "ours", "up", standin.Launching), []string{"Back i-new", "Notify i-new"}},
		"running starts no run":    {"", standin.StateChange("i-a", "running"), []string{"Back i-a"}},
		"stopping is not yet gone": {"", standin.StateChange("i-a", "stopping"), []string{"Notify i-a"}},
		"terminated":               {"", standin.StateChange("i-a", "terminated"), []string{"Notify i-a", "Gone i-a"}},
		"terminated, Node deleted": {"", standin.StateChange("i-b", "terminated"), []string{"Gone i-b"}},
		"several instances":        {"", maintenance.EventBridge(), []string{"Notify i-a", "Withdraw i-b"}},
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, plain, func(r *rig) {
				r.start(c.settings)
				r.queue.Send(c.body)
				time.Sleep(time.Second)
				r.wantTold(c.told...)
				r.wantLeft(0)
			})
		})
	}
}

func TestStopThatArrivesAfterALaterStartIsDropped(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		stopped := standin.StateChange("i-a", "stopped")
		r.start("")
		r.queue.Send(standin.StateChange("i-a", "running"))
		r.queue.Send(stopped)
		time.Sleep(time.Second)
		r.wantTold("Back i-a")
		r.wantLeft(0)
	})
}

func TestSharedQueueGetsForeignMessagesBackForABoundedTime(t *testing.T) {
	for title, body := range map[string]string{
		"foreign instance":      hook("i-foreign", "theirs", "drain", ""),
		"foreign start":         standin.StateChange("i-foreign", "running"),
		"one of unnamed hooks":  hook("i-a", "theirs", "logs", ""),
		"another tool's format": `{"job":1}`,
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, plain, func(r *rig) {
				r.start(tagged + `,"shared":true,"releaseFor":"1m"`)
				r.queue.Send(body)
				r.queue.Send(hook("i-a", "ours", "drain", ""))
				time.Sleep(55 * time.Second)
				if left := r.queue.Messages(); len(left) != 1 || left[0].Body != body || left[0].Receives < 10 || left[0].Receives > 30 {
					r.Errorf("the queue has %+v", left)
				}
				time.Sleep(20 * time.Second)
				r.wantLeft(0)
			})
		})
	}
}

func TestAPIOutageIsNeverReadAsNoSuchNode(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.start(tagged + `,"nodeSelector":"!ignored"`)
		restore := r.cluster.Outage()
		r.cluster.AddNode("late")
		r.queue.Send(standin.Rebalance("i-late"))
		r.queue.Send(hook("i-nodeless", "ours", "drain", ""))
		time.Sleep(time.Minute)
		r.wantTold("Notify i-nodeless")
		r.wantLeft(1)
		restore()
		time.Sleep(15 * time.Second)
		r.wantTold("Notify i-nodeless", "Notify i-late")
		r.wantLeft(0)
	})
}

func TestFailedTagLookUpIsNeverReadAsForeign(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.start(tagged)
		lift := r.cloud.Fail(standin.Fault{Action: "autoscaling", Code: "Throttling"})
		r.queue.Send(hook("i-nodeless", "ours", "drain", ""))
		time.Sleep(3 * time.Minute)
		r.wantTold()
		lift()
		time.Sleep(20 * time.Second)
		r.wantTold("Notify i-nodeless")
		r.wantLeft(0)
	})
}

func TestAnAccountsWorthOfForeignNoticesCostsFewListsOfNodes(t *testing.T) {
	withRig(t, plain, func(r *rig) {
		r.start("")
		r.cluster.Delay("list nodes", 50*time.Millisecond)
		for i := range 100 {
			r.queue.Send(standin.StateChange(fmt.Sprint("i-other", i), "stopping"))
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		r.wantLeft(0)
		if lists := len(r.cluster.Requests("list nodes")); lists > 15 {
			r.Errorf("%d lists", lists)
		}
	})
}
