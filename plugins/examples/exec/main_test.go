//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
	"github.com/lastcall-dev/lastcall/plugins/sdk/sdktest"
)

func with(t *testing.T, c config) string {
	t.Helper()
	encoded, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

func TestOutputBecomesOutputs(t *testing.T) {
	for name, tc := range map[string]struct {
		config config
		want   string
	}{
		"a JSON object":         {config{Command: []string{"echo", `{"moved": 12345678901234567890}`}}, `{"moved":12345678901234567890}`},
		"other text":            {config{Command: []string{"echo", "[1]"}}, `{"stdout":"[1]"}`},
		"arguments stay text":   {config{Command: []string{"echo", "$(id); `id` *"}}, "{\"stdout\":\"$(id); `id` *\"}"},
		"the event as input":    {config{Command: []string{"cat"}}, `"type":"spot-interruption"`},
		"the node as input":     {config{Command: []string{"cat"}}, `"node":{"name":"node-1"`},
		"variables":             {config{Command: []string{"sh", "-c", "echo $A $LASTCALL_NODE"}, Env: map[string]string{"A": "b"}}, `{"stdout":"b node-1"}`},
		"too much is cut off":   {config{Command: []string{"seq", "100000"}}, `"truncated":true`},
		"the working directory": {config{Command: []string{"pwd"}, Dir: "/"}, `{"stdout":"/"}`},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := sdktest.New(t, action).Run(with(t, tc.config))
			if err != nil || !strings.Contains(got, tc.want) {
				t.Errorf("got %.300s, %v; want %s", got, err, tc.want)
			}
		})
	}
}

func TestExitCodeDecidesOnRetry(t *testing.T) {
	for name, tc := range map[string]struct {
		command []string
		want    string
		retry   bool
	}{
		"failure":    {[]string{"sh", "-c", "echo no quorum >&2; exit 1"}, "exit status 1: no quorum", false},
		"temporary":  {[]string{"sh", "-c", "exit 75"}, "exit status 75", true},
		"no program": {[]string{"/no/such/program"}, "no such file", false},
		"no command": {[]string{}, "needs a program", false},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := sdktest.New(t, action).Run(with(t, config{Command: tc.command}))
			if err == nil || !strings.Contains(err.Error(), tc.want) || sdktest.Retryable(err) != tc.retry {
				t.Errorf("got %v, retryable %t; want %q, %t", err, sdktest.Retryable(err), tc.want, tc.retry)
			}
		})
	}
}

func TestProgramIsStoppedWhenTimeIsUp(t *testing.T) {
	step := sdktest.New(t, action)
	step.Timeout = 500 * time.Millisecond
	if _, err := step.Run(`{"command": ["sh", "-c", "sleep 1000 & wait"]}`); !errors.Is(err, sdk.ErrTimeout) {
		t.Errorf("got %v, want a timeout", err)
	}
}

func TestUndoRunsItsOwnProgram(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "undone")
	if err := sdktest.New(t, action).Undo(with(t, config{Command: []string{"false"}, Undo: []string{"touch", mark}})); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(mark); err != nil {
		t.Error(err)
	}
}
