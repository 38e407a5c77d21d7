package sqs_test

import (
	"testing"
	"time"

	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestEndOfACapacityBlockReachesItsNodesAndNoOthers(t *testing.T) {
	withRig(t, standin.QueueOptions{}, func(r *rig) {
		r.cloud.AddToCapacityBlock("i-foreign", "i-nodeless", "i-a")
		r.queue.Send(standin.CapacityBlockExpiration(time.Now().Add(40 * time.Minute)))
		r.start("")
		r.wantTold("Notify i-a")
		r.wantLeft(0)
	})
}
