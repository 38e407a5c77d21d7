package plugincmd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"go/format"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type settings struct {
	Outcome string `json:"outcome" required:"true"`
}

// The test binary is also the plugin.
func TestMain(m *testing.M) {
	if os.Getenv("LASTCALL_PLUGIN") == "" {
		m.Run()
		return
	}
	if os.Getenv("DEAF") != "" {
		os.Stdin, neverWritten, _ = os.Pipe()
	}
	sdk.Serve(sdk.Define(sdk.Definition[settings, sdk.None]{
		Name: "try", Summary: "Tries.",
		Run: func(_ context.Context, call *sdk.Call, s settings) (sdk.None, error) {
			if s.Outcome == "once" && call.Attempt > 1 {
				return sdk.None{}, errors.New("already exists")
			}
			if s.Outcome == "pod" && (call.Pod == nil || call.Pod.Name != "db-0" || call.Pod.IP != "127.0.0.1") {
				return sdk.None{}, errors.New("that is not the pod")
			}
			return sdk.None{}, nil
		},
		Undo: func(context.Context, *sdk.Call, settings) error { return nil },
	}))
}

var neverWritten *os.File

func run(t *testing.T, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors = true
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestCheckReportsEachFinding(t *testing.T) {
	const started = "pass start, pass transport, pass health, "
	const described = started + "warn try: describe, "
	for name, tc := range map[string]struct {
		args []string
		want string
	}{
		"no settings":      {nil, described + "skip try: validate, pass exit"},
		"nothing is run":   {[]string{"--with", `{"outcome": "once"}`}, described + "pass try: validate, skip try: run, pass exit"},
		"a good plugin":    {[]string{"--with", `{"outcome": "ok"}`, "--run"}, described + "pass try: validate, pass try: run, pass try: run again, pass try: cancel, pass try: undo, pass exit"},
		"unsafe to repeat": {[]string{"--with", `{"outcome": "once"}`, "--run"}, described + "pass try: validate, pass try: run, fail try: run again, pass try: cancel, pass try: undo, pass exit"},
		"for a pod":        {[]string{"--with", `{"outcome": "pod"}`, "--run", "--pod", `{"name": "db-0"}`}, described + "pass try: validate, pass try: pod, pass try: run, pass try: run again, pass try: cancel, pass try: undo, pass exit"},
		"a misspelt pod":   {[]string{"--with", `{"outcome": "pod"}`, "--pod", `{"podName": "db-0"}`}, described + "pass try: validate, fail try: pod, pass exit"},
		"bad settings":     {[]string{"--with", `{"typo": 1}`}, described + "fail try: validate, pass exit"},
		"no such action":   {[]string{"--action", "typo"}, started + "fail actions, pass exit"},
		"outlives a host":  {[]string{"--env", "DEAF=1"}, described + "skip try: validate, fail exit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := run(t, append([]string{"check", os.Args[0], "-o", "json", "--start-timeout", "1m"}, tc.args...)...)
			var r report
			if err := json.Unmarshal([]byte(out), &r); err != nil {
				t.Fatal(err, out)
			}
			var got []string
			for _, f := range r.Findings {
				got = append(got, f.Status+" "+f.Check)
			}
			if passed := !strings.Contains(tc.want, "fail"); strings.Join(got, ", ") != tc.want || r.Passed != passed || (err == nil) != passed {
				t.Errorf("got %s%v\nwant %s", out, err, tc.want)
			}
		})
	}
}

func TestBadArgumentsAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	for args, want := range map[string]string{
		"check":                   "name the plugin's program",
		"check x -o yaml":         "must be text or json",
		"check x --with [1]":      "must be a JSON object",
		"check x --pod db-0":      "must be a JSON object",
		"check x --env NOT_THERE": "is not set",
		"check ./nothing":         "FAIL  start  plugin nothing cannot start: cannot run ./nothing",
		"new":                     "one name",
		"new ../up":               "cannot name a plugin",
		"new x --module a;b":      "not a Go module path",
		"new x --sdk .":           "not a checkout",
	} {
		if out, err := run(t, strings.Fields(args)...); err == nil || !strings.Contains(out+err.Error(), want) {
			t.Errorf("%s: got %s%v, want %q", args, out, err, want)
		}
	}
}

func TestNewWritesAModuleAndNeverOverwrites(t *testing.T) {
	checkout, _ := filepath.Abs("../../../..")
	t.Chdir(t.TempDir())
	if _, err := run(t, "new", "my-kafka", "--sdk", checkout); err != nil {
		t.Fatal(err)
	}
	if _, err := run(t, "new", "my-kafka"); err == nil || !strings.Contains(err.Error(), "already exists") {
		t.Errorf("the second time, got %v", err)
	}
	for name, want := range map[string]string{
		"go.mod": checkout, "main.go": "sdk.Serve", "main_test.go": "sdktest", "Dockerfile": "/plugins/my-kafka",
		"README.md": "lastcall plugin check ./my-kafka", "lastcall.yaml": "uses: my-kafka/greet", ".gitignore": "/my-kafka",
	} {
		text, err := os.ReadFile(filepath.Join("my-kafka", name))
		if !bytes.Contains(text, []byte(want)) {
			t.Errorf("%s lacks %q (%v)", name, want, err)
		}
		if formatted, _ := format.Source(text); filepath.Ext(name) == ".go" && !bytes.Equal(formatted, text) {
			t.Errorf("%s is not formatted", name)
		}
	}
}
