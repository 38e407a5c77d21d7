package main

import (
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/plugins/sdk/sdktest"
)

// The failover itself is tested on real nodes, in test/nodes.

func TestBadSettingsAreNamed(t *testing.T) {
	faults := sdktest.New(t, action).Validate(`{"port": 0, "sentinel": "valkey.cache"}`)
	if len(faults) != 2 || faults[0].Path != "port" || faults[1].Path != "sentinel" {
		t.Errorf("got %v", faults)
	}
}

func TestSentinelThatIsDownIsTriedAgain(t *testing.T) {
	_, err := sdktest.New(t, action).Run(`{"sentinel": "127.0.0.1:1"}`)
	if !sdktest.Retryable(err) || !strings.Contains(err.Error(), "asking Sentinel about mymaster") {
		t.Errorf("got %v", err)
	}
}

func TestPodWithNoAddressHasNothingToHandOver(t *testing.T) {
	step := sdktest.New(t, action)
	step.Call.Pod.IP = ""
	if outputs, err := step.Run(`{}`); outputs != "" || err != nil {
		t.Errorf("got %s, %v", outputs, err)
	}
}
