package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// operation is one command of an operator, run through the built binary.
type operation struct {
	*lab.Process
	t *testing.T
}

func operate(t *testing.T, user *lab.User, env []string, args ...string) operation {
	t.Helper()
	binary, err := lab.Binary()
	lab.Check(t, err)
	return operation{lab.Start(t, lab.Command{Program: binary, Args: args, Env: slices.Concat(env, []string{"KUBECONFIG=" + user.Kubeconfig})}), t}
}

func (a *agent) operate(args ...string) operation {
	a.t.Helper()
	return operate(a.t, a.Admin, nil, args...)
}

// exits waits for the command, and checks its status and that it said each of the texts.
func (o operation) exits(status int, texts ...string) operation {
	o.t.Helper()
	code, err := o.Wait(o.t.Context())
	lab.Check(o.t, err)
	o.t.Log("\n" + o.Logs())
	if code != status {
		o.t.Fatalf("exit status %d, want %d", code, status)
	}
	for _, text := range texts {
		if !strings.Contains(o.Logs(), text) {
			o.t.Errorf("the output lacks %q", text)
		}
	}
	if strings.Contains(o.Logs(), "\x1b") {
		o.t.Error("the output has terminal escapes, and is not a terminal")
	}
	return o
}

func (o operation) awaitText(text string) {
	o.t.Helper()
	lab.Eventually(o.t, "the command to say "+text, func() bool { return strings.Contains(o.Logs(), text) || o.Exited() })
}

func (o operation) decode(report any) {
	o.t.Helper()
	lab.Check(o.t, json.Unmarshal([]byte(o.Stdout()), report))
}

func operateFile(t *testing.T, config string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lastcall.yaml")
	lab.Check(t, os.WriteFile(path, []byte(config), 0o600))
	return path
}

// operateRequireReadOnly checks the API server's own log of a user's requests.
func operateRequireReadOnly(t *testing.T, l *lab.Lab, user *lab.User) {
	t.Helper()
	requests, err := l.Requests(user)
	lab.Check(t, err)
	if len(requests) == 0 {
		t.Error("the user made no request")
	}
	for _, r := range requests {
		if !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && !strings.HasSuffix(r.Resource, "accessreviews") {
			t.Errorf("the command wrote: %s %s", r.Verb, r.URI)
		}
	}
}
