package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/plugins/sdk/sdktest"
)

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	for status, retry := range map[int]bool{400: false, 401: false, 429: true, 503: true} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, r.URL.Path+" for "+r.Header.Get("X-Scope-OrgID"), status)
		}))
		_, err := sdktest.New(t, action).Run(fmt.Sprintf(`{"url": "%s/prefix/", "headers": {"X-Scope-OrgID": "team"}}`, server.URL))
		server.Close()
		if err == nil || !strings.Contains(err.Error(), "/prefix/api/v2/silences for team") || sdktest.Retryable(err) != retry {
			t.Errorf("status %d: got %v, retryable %t", status, err, sdktest.Retryable(err))
		}
	}
}

func TestSettingsAreChecked(t *testing.T) {
	var paths []string
	for _, fault := range sdktest.New(t, action).Validate(`{"url": "alertmanager:9093", "label": "", "duration": "1s"}`) {
		paths = append(paths, fault.Path)
	}
	if got := strings.Join(paths, " "); got != "url label duration" {
		t.Errorf("the faults are in %q", got)
	}
}

func TestPlanNamesTheSilence(t *testing.T) {
	plan, err := sdktest.New(t, action).Plan(`{"url": "http://127.0.0.1:1", "label": "instance", "value": "10.0.0.1:9100"}`)
	if want := `Would silence alerts with instance="10.0.0.1:9100" for 1h0m0s.`; err != nil || plan.Summary != want {
		t.Errorf("got %q, %v", plan.Summary, err)
	}
}
