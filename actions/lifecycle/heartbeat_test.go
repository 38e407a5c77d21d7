package lifecycle_test

import (
	"testing"
	"time"

	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestHeartbeatsBeginAtOnceAndFollowTheHooksTimeout(t *testing.T) {
	for title, c := range map[string]struct {
		timeout, want time.Duration
		settings      string
		warning       []string
	}{
		"a third":             {timeout: 90 * time.Second, want: 30 * time.Second},
		"at most 5 minutes":   {timeout: 2 * time.Hour, want: 5 * time.Minute},
		"as configured":       {timeout: 90 * time.Second, want: time.Minute, settings: `{"interval":"1m"}`},
		"configured too long": {timeout: time.Minute, want: 20 * time.Second, settings: `{"interval":"1m"}`, warning: []string{"too long", "drain", "workers"}},
	} {
		t.Run(title, func(t *testing.T) {
			withRig(t, hooks(c.timeout, "drain"), func(r *rig) {
				r.fromQueue("drain")
				r.heartbeat(c.settings, 3*c.want+time.Second)
				beats := r.cloud.Actions("i-a")[0].Heartbeats
				if len(beats) != 4 || beats[0].Sub(r.event.NoticeTime) > 20*time.Millisecond || beats[3].Sub(beats[0]) != 3*c.want {
					r.Errorf("heartbeats at %v", beats)
				}
				r.wantWarning(c.warning...)
			})
		})
	}
}

func TestHeartbeatsSurviveFaultsAndRestarts(t *testing.T) {
	withRig(t, hooks(30*time.Second, "drain"), func(r *rig) {
		r.fromQueue()
		for _, fault := range []standin.Fault{{Code: "Throttling"}, {Code: "ResourceContention"}, {Code: "AccessDenied"}, {Hang: true}} {
			// From just before the second heartbeat is due.
			time.AfterFunc(9*time.Second, func() { time.AfterFunc(12*time.Second, r.cloud.Fail(fault)) })
			if r.heartbeat("", 2*time.Minute) {
				r.Fatalf("gave up after %+v", fault)
			}
			time.Sleep(15 * time.Second)
			r.wantState("Terminating:Wait")
		}
	})
}

func TestHeartbeatsEndWhenSomeoneElseCompletesTheHook(t *testing.T) {
	withRig(t, hooks(30*time.Second, "drain"), func(r *rig) {
		time.AfterFunc(45*time.Second, func() { _, _ = r.complete("") })
		if !r.heartbeat("", time.Minute) {
			r.Error("still sending")
		}
		r.wantWarning()
	})
}

func TestReachingTheGlobalTimeoutIsNotSilent(t *testing.T) {
	withRig(t, hooks(30*time.Second, "drain"), func(r *rig) {
		r.fromQueue()
		if !r.heartbeat("", time.Hour) {
			r.Error("still sending")
		}
		r.wantWarning("global timeout of 50m0s")
	})
}

func TestUntilCountsFromTheNoticeAcrossRestarts(t *testing.T) {
	withRig(t, hooks(time.Minute, "drain"), func(r *rig) {
		r.heartbeat(`{"until":"5m"}`, 3*time.Minute)
		if !r.heartbeat(`{"until":"5m"}`, time.Hour) || time.Since(r.event.NoticeTime) != 5*time.Minute {
			r.Errorf("stopped after %s", time.Since(r.event.NoticeTime))
		}
	})
}
