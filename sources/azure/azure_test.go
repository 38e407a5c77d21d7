package azure

import (
	"encoding/json"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	standin "github.com/lastcall-dev/lastcall/test/standin/azure"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

const vm = "aks-spot-vmss_15"

func bubble(t *testing.T, name string, test func(*testing.T, *standin.Server)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, standin.New(vm)) }) })
}

func scheduled(azureType string, in time.Duration) standin.Event {
	return standin.Event{ID: azureType, Type: azureType, Resources: []string{vm}, NotBefore: time.Now().Add(in)}
}

func TestEachTypeHasItsEventAndIsWithdrawnWhenItVanishes(t *testing.T) {
	tests := map[string]kind{
		"Preempt":   {engine.SpotInterruption, engine.EffectTerminate, 30 * time.Second},
		"Freeze":    {engine.ScheduledMaintenance, engine.EffectMigrate, 15 * time.Minute},
		"Reboot":    {engine.ScheduledMaintenance, engine.EffectReboot, 15 * time.Minute},
		"Redeploy":  {engine.ScheduledMaintenance, engine.EffectReboot, 10 * time.Minute},
		"Terminate": {engine.ScheduledMaintenance, engine.EffectTerminate, 5 * time.Minute},
		"Novel":     {engine.ScheduledMaintenance, engine.EffectReboot, 5 * time.Minute},
	}
	for azureType, want := range tests {
		bubble(t, azureType, func(t *testing.T, s *standin.Server) {
			r := rig.Start(t, New, `{}`, s)
			event := scheduled(azureType, time.Hour)
			s.Schedule(event)
			rig.Pass(time.Second)
			r.Want(want.eventType, engine.Event{ID: azureType, Effect: want.effect, Deadline: event.NotBefore})
			live, _ := r.Live(want.eventType)
			if e := live[0]; e.InstanceID != vm || e.Provider != "azure" || e.Zone != "eastus-1" || e.Group != "aks-spot-vmss" || e.Attributes["EventType"] != azureType {
				t.Errorf("got %+v", e)
			}

			s.Schedule()
			rig.Pass(time.Second)
			r.Want(want.eventType)

			// Without a time, the least notice counts from first sight.
			event.NotBefore = time.Time{}
			s.Schedule(event)
			deadline := time.Now().Add(time.Second + want.notice)
			rig.Pass(10 * time.Second)
			r.Want(want.eventType, engine.Event{ID: azureType, Effect: want.effect, Deadline: deadline})
		})
	}
}

func TestOnlyEventsThatNameThisVMCount(t *testing.T) {
	for resource, counts := range map[string]bool{vm: true, "AKS-Spot-vmss_15": true, vm + "0": false, "aks-spot-vmss_1": false, "aks-spot-vmss00000f": false} {
		bubble(t, resource, func(t *testing.T, s *standin.Server) {
			event := scheduled("Preempt", time.Minute)
			event.Resources = []string{"aks-spot-vmss_2", resource}
			s.Schedule(event)
			if live, reported := rig.Start(t, New, `{}`, s).Live(engine.SpotInterruption); !reported || (len(live) == 1) != counts {
				t.Errorf("got %v", live)
			}
		})
	}
}

func TestStartedEventIsDueFromWhenThatWasSeen(t *testing.T) {
	for name, warned := range map[string]bool{"after a warning": true, "on hardware failure": false} {
		bubble(t, name, func(t *testing.T, s *standin.Server) {
			event := scheduled("Reboot", 15*time.Minute)
			if warned {
				s.Schedule(event)
			}
			r := rig.Start(t, New, `{}`, s)
			event.Started = true
			s.Schedule(event)
			seen := time.Now().Add(time.Second)
			rig.Pass(10 * time.Second)
			r.Want(engine.ScheduledMaintenance, engine.Event{ID: "Reboot", Effect: engine.EffectReboot, Deadline: seen})
		})
	}
}

func TestRebootThatHadStartedBeforeTheAgentDidIsOver(t *testing.T) {
	bubble(t, "after a hardware failure", func(t *testing.T, s *standin.Server) {
		event := scheduled("Reboot", 0)
		event.Started = true
		s.Schedule(event)
		seen := time.Now()
		r := rig.Start(t, New, `{}`, s)
		rig.Pass(10 * time.Second)
		r.Want(engine.ScheduledMaintenance, engine.Event{ID: "Reboot", Effect: engine.EffectNone, Deadline: seen})
	})
}

func TestFailedReadIsNeverAWithdrawal(t *testing.T) {
	tests := map[string]struct {
		answer http.HandlerFunc
		fault  string
	}{
		"500":        {wire.Reply(500, ""), "busy"},
		"404":        {wire.Reply(404, ""), "hostNetwork"},
		"silence":    {wire.Hang, "hostNetwork"},
		"other JSON": {wire.Reply(200, `{"error":"later"}`), "no Events"},
		"cut short":  {wire.Reply(200, `{"Events":[`), "malformed"},
		"bad date":   {wire.Reply(200, `{"Events":[{"EventType":"Preempt","Resources":["`+vm+`"],"NotBefore":"soon"}]}`), "NotBefore"},
	}
	for name, test := range tests {
		bubble(t, name, func(t *testing.T, s *standin.Server) {
			event := scheduled("Preempt", time.Minute)
			s.Schedule(event)
			r := rig.Start(t, New, `{}`, s)
			s.Override(standin.EventsPath, test.answer)
			rig.Pass(4 * time.Second)
			r.WantHealth("")
			rig.Pass(10 * time.Second)
			r.WantHealth(test.fault)
			r.Want(engine.SpotInterruption, engine.Event{ID: "Preempt", Effect: engine.EffectTerminate, Deadline: event.NotBefore})
			s.Override(standin.EventsPath, nil)
			rig.Pass(callTimeout)
			r.WantHealth("")
		})
	}
}

func TestMalformedMaintenanceDoesNotHideAnEviction(t *testing.T) {
	bubble(t, "one-digit day", func(t *testing.T, s *standin.Server) {
		s.Override(standin.EventsPath, wire.Reply(200, `{"Events":[
			{"EventId":"a","EventType":"Freeze","Resources":["`+vm+`"],"NotBefore":"soon"},
			{"EventId":"b","EventType":"Preempt","Resources":["`+vm+`"],"NotBefore":"Wed, 2 Jan 2030 03:04:05 GMT"}]}`))
		r := rig.Start(t, New, `{}`, s)
		r.Want(engine.SpotInterruption, engine.Event{ID: "b", Effect: engine.EffectTerminate, Deadline: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)})
		if _, reported := r.Live(engine.ScheduledMaintenance); reported || r.Count("malformed/azure") != 1 {
			t.Errorf("maintenance reported: %v, malformed replies: %d", reported, r.Count("malformed/azure"))
		}
	})
}

func TestFirstCallMayTakeTwoMinutes(t *testing.T) {
	bubble(t, "and is not healthy meanwhile", func(t *testing.T, s *standin.Server) {
		s.Override(standin.EventsPath, func(w http.ResponseWriter, r *http.Request) {
			s.Override(standin.EventsPath, nil)
			timeutil.Sleep(r.Context(), 2*time.Minute)
			s.ServeHTTP(w, r)
		})
		r := rig.Start(t, New, `{}`, s)
		rig.Pass(time.Minute)
		r.WantHealth("two minutes to switch on")
		rig.Pass(time.Minute)
		r.WantHealth("")
		r.Want(engine.SpotInterruption)
	})
}

func TestUnknownNameIsAFaultAndNotAnEmptyReport(t *testing.T) {
	bubble(t, "503", func(t *testing.T, s *standin.Server) {
		s.Override(standin.ComputePath, wire.Reply(503, ""))
		r := rig.Start(t, New, `{}`, s)
		r.WantHealth("VM's name")
		rig.WantError(t, r.Check(t.Context()), "VM's name")
		if _, reported := r.Live(engine.SpotInterruption); reported {
			t.Error("reported without knowing which events are this VM's")
		}
		s.Override(standin.ComputePath, nil)
		rig.Pass(time.Second)
		r.WantHealth("")
		rig.WantError(t, r.Check(t.Context()), "")
	})
}

func TestSettingsAreChecked(t *testing.T) {
	for config, fault := range map[string]string{
		`{}`: "", `{"endpoint":"http://127.0.0.1:80/"}`: "", `{"endpoint":"127.0.0.1:80"}`: "http://", `{"interval":"1m"}`: "250ms to 10s",
	} {
		rig.WantError(t, New(nil).Validate(json.RawMessage(config)), fault)
	}
}

func FuzzTranslate(f *testing.F) {
	f.Add("Preempt", "Scheduled", "Mon, 11 Apr 2022 22:26:58 GMT", vm)
	f.Add("Reboot", "Started", "", vm)
	f.Add("", "", "soon", "other")
	f.Fuzz(func(t *testing.T, azureType, status, notBefore, resource string) {
		event := metadata.AzureEvent{ID: "id", Type: azureType, Status: status, NotBefore: notBefore, Resources: []string{resource}}
		live, err := new(translator).translate([]metadata.AzureEvent{event}, vm, time.Now())
		if (err == nil) != (len(live) == len(eventTypes)) {
			t.Errorf("got %v and %v", live, err)
		}
		for _, e := range live[kindOf(azureType).eventType] {
			if _, err := json.Marshal(e); err != nil || e.Deadline.IsZero() || !event.Names(vm) {
				t.Errorf("got %+v (encoding: %v)", e, err)
			}
		}
	})
}
