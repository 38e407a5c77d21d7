package azure

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	standin "github.com/lastcall-dev/lastcall/test/standin/azure"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

var (
	ours  = engine.Event{ID: "e1", Provider: "azure", InstanceID: "set_1"}
	alone = standin.Event{ID: "e1", Type: "Reboot", Resources: []string{"SET_1"}}
)

func TestApprovalReleasesOnlyWhatThePipelineAllows(t *testing.T) {
	shared := standin.Event{ID: "e1", Type: "Reboot", Resources: []string{"set_1", "set_2"}}
	tests := map[string]struct {
		listed         standin.Event
		event          engine.Event
		config, reason string
	}{
		"this VM alone":      {alone, ours, `{}`, ""},
		"shared":             {shared, ours, `{}`, "set_2"},
		"shared and allowed": {shared, ours, `{"shared":true}`, ""},
		"another VM's":       {standin.Event{ID: "e1", Resources: []string{"set_2"}}, ours, `{"shared":true}`, "no longer lists"},
		"gone":               {standin.Event{ID: "e2", Resources: []string{"set_1"}}, ours, `{}`, "no longer lists"},
		"started":            {standin.Event{ID: "e1", Resources: []string{"set_1"}, Started: true}, ours, `{}`, "already started"},
		"another cloud's":    {alone, engine.Event{ID: "e1", Provider: "aws", InstanceID: "set_1"}, `{}`, "did not come from Azure"},
		"a drill":            {alone, engine.Event{ID: "e1", Provider: "azure", InstanceID: "set_1", Drill: true}, `{}`, "did not come from Azure"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := standin.New("set_1")
			s.Schedule(test.listed)
			d, _ := rig.Deps(t, s)
			step := depstest.NewStep(t, test.event, engine.Node{})
			if plan, err := Approve(d).Plan(t.Context(), step.Call, json.RawMessage(test.config)); err != nil || plan.Summary == "" || s.Requests("") != 0 {
				t.Errorf("planned %+v, %v with %d requests", plan, err, s.Requests(""))
			}
			raw, err := step.Run(t.Context(), Approve(d), test.config)
			rig.WantError(t, err, "")
			var got outputs
			rig.WantError(t, json.Unmarshal(raw, &got), "")
			want := test.reason == ""
			if got.Approved != want || (len(s.Approved()) == 1) != want || !strings.Contains(got.Reason, test.reason) {
				t.Errorf("got %+v, and Azure got %v", got, s.Approved())
			}
		})
	}
}

func TestOnlyARejectedApprovalIsNotRetried(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{"503": wire.Reply(503, ""), "silence": wire.Hang, "400": wire.Reply(400, "")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := standin.New("set_1")
				s.Schedule(alone)
				d, _ := rig.Deps(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodPost {
						answer(w, r)
						return
					}
					s.ServeHTTP(w, r)
				}))
				_, err := depstest.NewStep(t, ours, engine.Node{}).Run(t.Context(), Approve(d), `{}`)
				rig.WantError(t, err, "approving event e1")
				if retry, _ := engine.Retryable(err); retry != (name != "400") {
					t.Errorf("retry is %v after %v", retry, err)
				}
			})
		})
	}
}

func TestApprovalGoesToTheSourcesEndpoint(t *testing.T) {
	s := standin.New("set_1")
	s.Schedule(alone)
	d, _ := rig.Deps(t, http.StripPrefix("/relay", s))
	d.Metadata.OpenAzure("http://127.0.0.1:1/relay")
	_, err := depstest.NewStep(t, ours, engine.Node{}).Run(t.Context(), Approve(d), `{}`)
	if err != nil || len(s.Approved()) != 1 {
		t.Errorf("got %v, and Azure got %v", err, s.Approved())
	}
}

func TestPlacementIsChecked(t *testing.T) {
	for fault, at := range map[string]engine.Placement{
		"": {Role: engine.Agent}, "only in an agent": {Role: engine.Controller}, "failed drain": {Role: engine.Agent, Finally: true},
	} {
		rig.WantError(t, Approve(nil).Fit(json.RawMessage(`{}`), at), fault)
	}
}
