package gce

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lastcall-dev/lastcall/engine"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	standin "github.com/lastcall-dev/lastcall/test/standin/gce"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

func bubble(t *testing.T, name string, test func(*testing.T, *standin.Metadata)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, standin.NewMetadata("project", "us-central1-a", "vm")) })
	})
}

func ending(in time.Duration) engine.Event {
	return engine.Event{Effect: engine.EffectTerminate, Deadline: time.Now().Add(in)}
}

func window(start time.Time) string {
	return fmt.Sprintf(`{"windowStartTime":%q}`, start.Format(time.RFC3339))
}

func TestPreemptionIsSeenAtOnceAndKeepsItsDeadline(t *testing.T) {
	for config, notice := range map[string]time.Duration{`{}`: 30 * time.Second, `{"preemptionNotice":"2m"}`: 2 * time.Minute} {
		bubble(t, config, func(t *testing.T, m *standin.Metadata) {
			r := rig.Start(t, New, config, m)
			rig.Pass(62 * time.Second)
			r.Want(engine.SpotInterruption)
			if n := m.Requests(standin.PreemptedKey); n > 15 {
				t.Errorf("%d requests in a minute: they do not hang", n)
			}
			m.Preempt()
			want := ending(notice)
			rig.Pass(0)
			r.Want(engine.SpotInterruption, want)
			rig.Pass(20 * time.Second)
			r.Want(engine.SpotInterruption, want)
			live, _ := r.Live(engine.SpotInterruption)
			if e := live[0]; e.Provider != "gce" || e.InstanceID != "vm" || e.Zone != "us-central1-a" || e.Region != "us-central1" {
				t.Errorf("got %+v", e)
			}
		})
	}
}

func TestChangeBetweenTwoCallsIsNotMissed(t *testing.T) {
	bubble(t, "preempted", func(t *testing.T, m *standin.Metadata) {
		r := rig.Start(t, New, `{}`, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("wait_for_change") {
				time.Sleep(time.Millisecond)
				m.Preempt()
			}
			m.ServeHTTP(w, r)
		}))
		rig.Pass(time.Millisecond)
		r.Want(engine.SpotInterruption, ending(30*time.Second))
		// A hanging GET that is about to begin has to leave the bubble too.
		t.Cleanup(func() { rig.Pass(time.Millisecond) })
	})
}

func TestServerThatNeverWaitsIsPolledGently(t *testing.T) {
	for _, etag := range []string{"", "same"} {
		bubble(t, "ETag "+etag, func(t *testing.T, m *standin.Metadata) {
			m.Override(standin.PreemptedKey, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Etag", etag)
				wire.Reply(200, "FALSE")(w, r)
			})
			rig.Start(t, New, `{}`, m)
			rig.Pass(10 * time.Second)
			if n := m.Requests(standin.PreemptedKey); n < 40 || n > 42 {
				t.Errorf("%d requests in 10s, want four a second", n)
			}
		})
	}
}

func TestFailedReadIsNeverAWithdrawal(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{
		"503": wire.Reply(503, ""), "429": wire.Reply(429, ""), "404": wire.Reply(404, ""), "junk": wire.Reply(200, "<html>"), "silence": wire.Hang,
	} {
		bubble(t, name, func(t *testing.T, m *standin.Metadata) {
			m.Preempt()
			m.Set(standin.MaintenanceKey, "TERMINATE_ON_HOST_MAINTENANCE")
			preemption, maintenance := ending(30*time.Second), ending(time.Minute)
			r := rig.Start(t, New, `{}`, m)
			for _, key := range []string{standin.PreemptedKey, standin.MaintenanceKey} {
				m.Override(key, answer)
			}
			rig.Pass(hang + time.Second)
			r.WantHealth("")
			rig.Pass(15 * time.Second)
			r.WantHealth("hostNetwork")
			if counted := r.Count("malformed/gce") > 0; counted != (name == "junk") {
				t.Errorf("counted as malformed: %v", counted)
			}
			for _, key := range []string{standin.PreemptedKey, standin.MaintenanceKey} {
				m.Override(key, nil)
			}
			rig.Pass(callTimeout)
			r.WantHealth("")
			r.Want(engine.SpotInterruption, preemption)
			r.Want(engine.ScheduledMaintenance, maintenance)
		})
	}
}

func TestOnlyThePreemptedKeyIsEssential(t *testing.T) {
	for key, fault := range map[string]string{standin.PreemptedKey: "hostNetwork", standin.MaintenanceKey: "", standin.UpcomingKey: ""} {
		bubble(t, key, func(t *testing.T, m *standin.Metadata) {
			m.Set(key, "")
			r := rig.Start(t, New, `{}`, m)
			rig.Pass(10 * time.Second)
			r.WantHealth(fault)
			r.Want(engine.ScheduledMaintenance)
			rig.WantError(t, r.Check(t.Context()), fault)
		})
	}
}

func TestHostMaintenanceComesAndGoes(t *testing.T) {
	tests := []struct {
		value  string
		effect engine.Effect
		notice time.Duration
	}{
		{"MIGRATE_ON_HOST_MAINTENANCE", engine.EffectMigrate, time.Minute},
		{"TERMINATE_ON_HOST_MAINTENANCE", engine.EffectTerminate, time.Minute},
	}
	for _, test := range tests {
		bubble(t, test.value, func(t *testing.T, m *standin.Metadata) {
			r := rig.Start(t, New, `{}`, m)
			m.Set(standin.MaintenanceKey, test.value)
			want := engine.Event{Effect: test.effect, Deadline: time.Now().Add(test.notice)}
			rig.Pass(21 * time.Second)
			r.Want(engine.ScheduledMaintenance, want)
			m.Set(standin.MaintenanceKey, "NONE")
			rig.Pass(0)
			r.Want(engine.ScheduledMaintenance)
		})
	}
}

func TestTerminationGivesTheAnnouncedWindowOrElseTheShortestNotice(t *testing.T) {
	for name, c := range map[string]struct {
		config       string
		window, want time.Duration
	}{
		"no window":               {`{}`, 0, time.Minute},
		"a known machine type":    {`{"terminationNotice":"1h"}`, 0, time.Hour},
		"a window":                {`{}`, 20 * time.Minute, 20 * time.Minute},
		"a window that has begun": {`{}`, -time.Minute, time.Minute},
	} {
		bubble(t, name, func(t *testing.T, m *standin.Metadata) {
			if c.window != 0 {
				m.Set(standin.UpcomingKey, window(time.Now().Add(c.window)))
			}
			m.Set(standin.MaintenanceKey, "TERMINATE_ON_HOST_MAINTENANCE")
			want := ending(c.want)
			rig.Start(t, New, c.config, m).Want(engine.ScheduledMaintenance, want)
		})
	}
}

func TestUpcomingMaintenanceInEachSpelling(t *testing.T) {
	for name, body := range map[string]string{
		"camel": `{"maintenanceType":"SCHEDULED","maintenanceStatus":"PENDING","canReschedule":"true","windowStartTime":"2030-01-02T03:00:00Z"}`,
		"snake": `{"type":"SCHEDULED","maintenance_status":"PENDING","can_reschedule":true,"window_start_time":"2030-01-02T03:00:00Z"}`,
	} {
		for policy, effect := range map[string]engine.Effect{"MIGRATE": engine.EffectMigrate, "TERMINATE": engine.EffectTerminate, "": engine.EffectTerminate} {
			bubble(t, name+" "+policy, func(t *testing.T, m *standin.Metadata) {
				m.Set(standin.PolicyKey, policy)
				r := rig.Start(t, New, `{}`, m)
				m.Set(standin.UpcomingKey, body)
				rig.Pass(0)
				r.Want(engine.ScheduledMaintenance, engine.Event{Effect: effect, Deadline: time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)})
				live, _ := r.Live(engine.ScheduledMaintenance)
				want := map[string]string{"maintenanceType": "SCHEDULED", "maintenanceStatus": "PENDING", "canReschedule": "true", "windowStartTime": "2030-01-02T03:00:00Z"}
				if diff := cmp.Diff(want, live[0].Attributes); diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

func TestUpcomingMaintenanceEndsOnlyWhenTheServerSaysSo(t *testing.T) {
	tests := map[string]struct {
		answer http.HandlerFunc
		ends   bool
	}{
		"NONE":             {wire.Reply(200, "NONE"), true},
		"NONE in JSON":     {wire.Reply(200, `"NONE"`), true},
		"503 with JSON":    {wire.Reply(503, `{"error":"no notifications have been received yet"}`), true},
		"503 without JSON": {wire.Reply(503, "Service Unavailable"), false},
		"no window":        {wire.Reply(200, `{"type":"SCHEDULED"}`), false},
	}
	for name, test := range tests {
		bubble(t, name, func(t *testing.T, m *standin.Metadata) {
			planned := ending(48 * time.Hour)
			m.Set(standin.UpcomingKey, window(planned.Deadline))
			r := rig.Start(t, New, `{}`, m)
			rig.Pass(hang)
			m.Override(standin.UpcomingKey, test.answer)
			rig.Pass(30 * time.Second)
			if !test.ends {
				r.Want(engine.ScheduledMaintenance, planned)
				return
			}
			r.Want(engine.ScheduledMaintenance)
			r.WantHealth("")
		})
	}
}

func TestBothMaintenanceKeysMakeOneEvent(t *testing.T) {
	bubble(t, "planned, postponed, imminent", func(t *testing.T, m *standin.Metadata) {
		r := rig.Start(t, New, `{}`, m)
		for _, step := range []struct {
			in          time.Duration
			withdrawals int
		}{{48 * time.Hour, 0}, {24 * time.Hour, 0}, {72 * time.Hour, 1}} {
			planned := ending(step.in)
			m.Set(standin.UpcomingKey, window(planned.Deadline))
			rig.Pass(time.Second)
			r.Want(engine.ScheduledMaintenance, planned)
			if got := r.Withdrawals(); got != step.withdrawals {
				t.Fatalf("%d withdrawals after a move to %s from now", got, step.in)
			}
		}
		m.Set(standin.MaintenanceKey, "TERMINATE_ON_HOST_MAINTENANCE")
		imminent := ending(longestNotice)
		rig.Pass(time.Second)
		m.Set(standin.UpcomingKey, "NONE")
		rig.Pass(time.Second)
		r.Want(engine.ScheduledMaintenance, imminent)
	})
	bubble(t, "one key alone withdraws nothing after a restart", func(t *testing.T, m *standin.Metadata) {
		m.Override(standin.MaintenanceKey, wire.Reply(503, ""))
		r := rig.Start(t, New, `{}`, m)
		rig.Pass(10 * time.Second)
		if _, reported := r.Live(engine.ScheduledMaintenance); reported {
			t.Error("maintenance was reported as absent")
		}
	})
}

func FuzzReplies(f *testing.F) {
	for _, seed := range []string{"TRUE", "FALSE\n", `"NONE"`, "MIGRATE_ON_HOST_MAINTENANCE", window(time.Unix(2e9, 0)), `{"error":{}}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		reports := 0
		report := func(_ engine.EventType, live []engine.Event) {
			reports++
			for _, e := range live {
				if _, err := json.Marshal(e); err != nil || e.Effect == "" || e.Deadline.IsZero() || e.ID != "" {
					t.Errorf("got %+v (encoding: %v)", e, err)
				}
			}
		}
		p := &preemption{report: report}
		m := &maintenance{report: report, upcomingRead: make(chan struct{}), policy: func(context.Context) (string, error) { return "MIGRATE", nil }}
		m.noUpcoming()
		for _, take := range []func(context.Context, []byte) error{p.take, m.takeImminent, m.takeUpcoming} {
			before := reports
			if err := take(t.Context(), body); err != nil && reports != before {
				t.Errorf("reported in spite of %v", err)
			}
		}
	})
}
