package imds

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lastcall-dev/lastcall/engine"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	standin "github.com/lastcall-dev/lastcall/test/standin/imds"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

const poll = 250 * time.Millisecond

func bubble(t *testing.T, name string, test func(*testing.T, *standin.Server)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, standin.New("i-0abc")) }) })
}

func terminateSoon(s *standin.Server) engine.Event {
	now := time.Now().Truncate(time.Second)
	s.Spot("terminate", now.Add(2*time.Minute))
	return engine.Event{Effect: engine.EffectTerminate, NoticeTime: now, Deadline: now.Add(2 * time.Minute)}
}

func TestSpotNoticeIsSeenWithinOnePollAndWithdrawnOn404(t *testing.T) {
	tests := []struct {
		action string
		in     time.Duration
		effect engine.Effect
		dated  bool
	}{
		{"terminate", 2 * time.Minute, engine.EffectTerminate, true},
		{"stop", 2 * time.Minute, engine.EffectStop, true},
		{"hibernate", 0, engine.EffectHibernate, true},
		{"terminate", time.Hour, engine.EffectTerminate, false},
	}
	for _, test := range tests {
		bubble(t, fmt.Sprint(test.action, " in ", test.in), func(t *testing.T, s *standin.Server) {
			r := rig.Start(t, New, `{}`, s)
			want := engine.Event{
				Type: engine.SpotInterruption, Source: "imds", Provider: "aws", InstanceID: "i-0abc", Region: "us-east-1", Zone: "us-east-1a",
				Effect: test.effect, Deadline: time.Now().Add(test.in), Description: "EC2 is about to " + test.action + " this spot instance",
			}
			want.Attributes = map[string]string{"action": test.action, "time": want.Deadline.UTC().Format(time.RFC3339)}
			if test.dated {
				want.NoticeTime = time.Now()
			}
			s.Spot(test.action, want.Deadline)
			rig.Pass(poll)
			got, _ := r.Live(engine.SpotInterruption)
			if diff := cmp.Diff([]engine.Event{want}, got); diff != "" {
				t.Fatal(diff)
			}
			s.Set(standin.SpotPath, "")
			rig.Pass(poll)
			r.Want(engine.SpotInterruption)
			r.WantHealth("")
		})
	}
}

func TestNoticeWhoseTimeDriftsStaysOneNotice(t *testing.T) {
	bubble(t, "as in AWS's mock", func(t *testing.T, s *standin.Server) {
		first := terminateSoon(s)
		s.Rebalance(time.Now())
		r := rig.Start(t, New, `{}`, s)
		for range 10 {
			rig.Pass(time.Second)
			terminateSoon(s)
			s.Rebalance(time.Now())
		}
		r.Want(engine.SpotInterruption, first)
		r.Want(engine.RebalanceRecommendation, engine.Event{Effect: engine.EffectNone, NoticeTime: first.NoticeTime})

		reissued := time.Now()
		rig.Pass(2 * slowInterval)
		r.Want(engine.RebalanceRecommendation, engine.Event{Effect: engine.EffectNone, NoticeTime: reissued})
	})
	bubble(t, "with no time at all", func(t *testing.T, s *standin.Server) {
		s.Set(standin.SpotPath, `{"action":"stop"}`)
		deadline := time.Now().Add(2 * time.Minute)
		r := rig.Start(t, New, `{}`, s)
		rig.Pass(10 * time.Second)
		r.Want(engine.SpotInterruption, engine.Event{Effect: engine.EffectStop, Deadline: deadline})
	})
}

func TestFailedReadIsNeverAWithdrawal(t *testing.T) {
	tests := map[string]struct {
		answer    http.HandlerFunc
		fix       string
		malformed bool
	}{
		"503":       {answer: wire.Reply(503, ""), fix: "throttling"},
		"403":       {answer: wire.Reply(403, ""), fix: "enable the instance's metadata endpoint"},
		"401":       {answer: wire.Reply(401, ""), fix: "hop limit"},
		"silence":   {answer: wire.Hang, fix: "hop limit"},
		"endless":   {answer: wire.Reply(200, strings.Repeat(" ", 1<<20+1)), fix: "too large"},
		"HTML":      {wire.Reply(200, "<html>"), "metadata proxy", true},
		"empty":     {wire.Reply(200, ""), "malformed", true},
		"no action": {wire.Reply(200, "{}"), "names no action", true},
		"bad time":  {wire.Reply(200, `{"action":"stop","time":"soon"}`), "soon", true},
	}
	for name, test := range tests {
		bubble(t, name, func(t *testing.T, s *standin.Server) {
			notice := terminateSoon(s)
			r := rig.Start(t, New, `{}`, s)
			s.Override(standin.SpotPath, test.answer)
			rig.Pass(2 * time.Second)
			r.WantHealth("")

			before := s.Requests(standin.SpotPath)
			rig.Pass(6 * time.Second)
			if n := s.Requests(standin.SpotPath) - before; n < 6 {
				t.Errorf("%d polls in 6s, want one a second or more", n)
			}
			r.WantHealth(test.fix)
			r.Want(engine.SpotInterruption, notice)
			if counted := r.Count("malformed/imds") > 0; counted != test.malformed {
				t.Errorf("counted as malformed: %v", counted)
			}

			s.Override(standin.SpotPath, nil)
			rig.Pass(time.Second)
			r.WantHealth("")
		})
	}
}

func TestNothingHoldsUpTheSpotPath(t *testing.T) {
	for _, path := range []string{standin.RebalancePath, standin.MaintenancePath, standin.LifecyclePath, "instance-id", "placement/region"} {
		bubble(t, path, func(t *testing.T, s *standin.Server) {
			s.Override(path, wire.Hang)
			r := rig.Start(t, New, `{}`, s)
			notice := terminateSoon(s)
			rig.Pass(poll)
			r.Want(engine.SpotInterruption, notice)

			// The same notice must not come back under another name.
			before, _ := r.Live(engine.SpotInterruption)
			s.Override(path, nil)
			rig.Pass(5 * time.Second)
			if after, _ := r.Live(engine.SpotInterruption); after[0].InstanceID != before[0].InstanceID || after[0].Region != "us-east-1" {
				t.Errorf("first %+v, then %+v", before, after)
			}
		})
	}
}

func TestTokens(t *testing.T) {
	bubble(t, "one serves every poll", func(t *testing.T, s *standin.Server) {
		rig.Start(t, New, `{}`, s)
		rig.Pass(10 * time.Second)
		got := []int{s.Requests(standin.TokenPath), s.Requests("instance-id"), s.Requests(standin.SpotPath), s.Requests(standin.LifecyclePath)}
		if diff := cmp.Diff([]int{1, 1, 41, 6}, got); diff != "" {
			t.Errorf("requests for a token, the id, spot and lifecycle: %s", diff)
		}
	})
	bubble(t, "a refused one is renewed within the poll", func(t *testing.T, s *standin.Server) {
		r := rig.Start(t, New, `{}`, s)
		s.ExpireTokens()
		notice := terminateSoon(s)
		rig.Pass(poll)
		r.Want(engine.SpotInterruption, notice)
	})
	bubble(t, "a low hop limit is named", func(t *testing.T, s *standin.Server) {
		s.Override(standin.TokenPath, wire.Hang)
		r := rig.Open(t, New, `{}`, s)
		rig.WantError(t, r.Check(t.Context()), "hop limit")
		s.Override(standin.TokenPath, nil)
		rig.WantError(t, r.Check(t.Context()), "")
	})
	bubble(t, "IMDSv1 serves where no token arrives", func(t *testing.T, s *standin.Server) {
		s.Override(standin.TokenPath, wire.Hang)
		s.AllowV1()
		rig.WantError(t, rig.Open(t, New, `{}`, s).Check(t.Context()), "")
	})
	bubble(t, "a 404 for the token withdraws nothing", func(t *testing.T, s *standin.Server) {
		notice := terminateSoon(s)
		r := rig.Start(t, New, `{}`, s)
		s.Override(standin.TokenPath, wire.Reply(404, ""))
		s.ExpireTokens()
		rig.Pass(3 * time.Second)
		r.Want(engine.SpotInterruption, notice)
	})
}

func TestServiceThatNeverAnsweredIsUnreadyAtOnce(t *testing.T) {
	bubble(t, "403", func(t *testing.T, _ *standin.Server) {
		rig.Start(t, New, `{}`, wire.Reply(403, "")).WantHealth("hostNetwork")
	})
}

func TestMaintenanceFollowsReschedulingAndCancellation(t *testing.T) {
	for code, effect := range map[string]engine.Effect{
		"instance-reboot": engine.EffectReboot, "system-reboot": engine.EffectReboot, "system-maintenance": engine.EffectReboot,
		"instance-stop": engine.EffectStop, "instance-retirement": engine.EffectTerminate,
	} {
		bubble(t, code, func(t *testing.T, s *standin.Server) {
			r := rig.Start(t, New, `{}`, s)
			old := standin.Maintenance{ID: "old", Code: code, State: "completed"}
			event := standin.Maintenance{ID: "event-1", Code: code, State: "active"}
			for _, days := range []int{2, 20} {
				event.NotBefore = time.Now().Add(time.Duration(days) * 24 * time.Hour)
				s.Schedule(old, event)
				rig.Pass(slowInterval)
				r.Want(engine.ScheduledMaintenance, engine.Event{ID: "event-1", Effect: effect, Deadline: event.NotBefore})
			}
			for _, junk := range []string{"null", "{}", `[{"State":"active"}]`} {
				s.Set(standin.MaintenancePath, junk)
				rig.Pass(slowInterval)
				r.Want(engine.ScheduledMaintenance, engine.Event{ID: "event-1", Effect: effect, Deadline: event.NotBefore})
			}
			event.State = "canceled"
			s.Schedule(old, event)
			rig.Pass(slowInterval)
			r.Want(engine.ScheduledMaintenance)
		})
	}
}

func TestOnlyLeavingServiceIsALifecycleEvent(t *testing.T) {
	tests := map[string]engine.Effect{
		"InService Terminated":                    engine.EffectTerminate,
		"Terminated":                              engine.EffectTerminate,
		"Warmed:Running Warmed:Terminated":        engine.EffectTerminate,
		"InService Warmed:Stopped":                engine.EffectStop,
		"InService Warmed:Running":                engine.EffectNone,
		"Warmed:Stopped InService Warmed:Stopped": engine.EffectStop,
		"InService Warmed:Hibernated junk":        engine.EffectHibernate,
		"InService Warmed:Stopped InService":      "",
		"InService Standby Detached":              "",
	}
	for states, effect := range tests {
		bubble(t, states, func(t *testing.T, s *standin.Server) {
			s.Set(standin.LifecyclePath, strings.Fields(states)[0])
			r := rig.Start(t, New, `{}`, s)
			for state := range strings.FieldsSeq(states) {
				s.Set(standin.LifecyclePath, state)
				rig.Pass(slowInterval)
			}
			if effect == "" {
				r.Want(engine.LifecycleTerminate)
			} else {
				r.Want(engine.LifecycleTerminate, engine.Event{Effect: effect})
			}
		})
	}
	bubble(t, "warming up", func(t *testing.T, s *standin.Server) {
		s.Set(standin.LifecyclePath, "Warmed:Stopped")
		r := rig.Start(t, New, `{}`, s)
		rig.Pass(10 * time.Second)
		r.WantHealth("")
		if live, reported := r.Live(engine.LifecycleTerminate); reported {
			t.Errorf("reported %v, which would start a run or end a resumed one", live)
		}
	})
}

func TestSpotIntervalIsBounded(t *testing.T) {
	for interval, fault := range map[string]string{"100ms": "", "1s": "", "5s": "50ms to 1s", "1ms": "50ms to 1s"} {
		rig.WantError(t, New(nil).Validate(json.RawMessage(`{"spotInterval":"`+interval+`"}`)), fault)
	}
}

func FuzzReplies(f *testing.F) {
	f.Add([]byte(`{"action":"stop","time":"2030-01-02T03:04:05Z"}`))
	f.Add([]byte(`{"noticeTime":"2020-01-02T03:04:05Z"}`))
	f.Add([]byte(`[{"EventId":"e","Code":"instance-stop","State":"active","NotBefore":"2 Jan 2030 03:04:05 GMT"}]`))
	f.Add([]byte(`Warmed:Terminated`))
	f.Add([]byte(`{"action":"stop","time":"0000-01-01T00:00:00Z"}`))
	f.Add([]byte(`{"action":"stop","time":"2030-01-01T00:00:00+24:00"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		now := time.Now()
		for _, w := range new(source).watches() {
			live, err := w.parse(body, now)
			if err != nil && live != nil {
				t.Errorf("%s gave both %v and %v", w.path, live, err)
			}
			for _, e := range live {
				timed := w.eventType == engine.SpotInterruption || w.eventType == engine.ScheduledMaintenance
				if _, err := json.Marshal(e); err != nil || e.Effect == "" || e.NoticeTime.After(now) || timed == e.Deadline.IsZero() {
					t.Errorf("%s gave %+v (encoding: %v)", w.path, e, err)
				}
			}
		}
	})
}
