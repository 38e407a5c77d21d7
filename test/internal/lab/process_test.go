package lab_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestAChildInheritsNoCredentials(t *testing.T) {
	t.Setenv("AWS_SESSION_TOKEN", "real-secret")
	p := lab.Start(t, lab.Command{Program: "env", Env: []string{"AWS_REGION=eu-west-1"}})
	_, err := p.Wait(t.Context())
	lab.Check(t, err)
	for text, want := range map[string]bool{
		"real-secret": false, "AWS_REGION=" + lab.Region: false, "AWS_REGION=eu-west-1": true,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:": true, "GCE_METADATA_HOST=127.0.0.1:": true,
	} {
		if got := strings.Contains(p.Stdout(), text); got != want {
			t.Errorf("%q is in the environment: %t, want %t", text, got, want)
		}
	}
}

func TestWaitingForAChildThatExitsShowsItsOutput(t *testing.T) {
	t.Parallel()
	addr, err := lab.FreeAddr()
	lab.Check(t, err)
	p := lab.Start(t, lab.Command{Program: "sh", Args: []string{"-c", "echo bad flag >&2; exit 2"}})
	if err := p.WaitHTTP(t.Context(), "http://"+addr); err == nil || !strings.Contains(err.Error(), "bad flag") {
		t.Errorf("got %v, want the child's complaint", err)
	}
}

func TestAChildCanBeMeasuredAndTerminated(t *testing.T) {
	t.Parallel()
	p := lab.Start(t, lab.Command{Program: "sh", Args: []string{"-c", "trap 'exit 7' TERM; echo up; while :; do sleep 0.1; done"}})
	lab.Eventually(t, "the trap to be set", func() bool { return p.Stdout() != "" })
	if runtime.GOOS == "linux" {
		if usage, err := p.Usage(); err != nil || usage.RSS <= 0 || usage.PeakRSS < usage.RSS {
			t.Errorf("got %+v, %v", usage, err)
		}
	}
	if code, err := p.Terminate(t.Context()); code != 7 || err != nil {
		t.Errorf("got exit code %d, %v; want 7", code, err)
	}
}

// verdict notes how a test would have ended.
type verdict struct {
	testing.TB
	ending string
}

func (v *verdict) Fatal(...any)         { v.ending = "failed" }
func (v *verdict) Skipf(string, ...any) { v.ending = "skipped" }

func TestAMissingProgramIsALoudSkipOrAFailureInCI(t *testing.T) {
	for ci, want := range map[string]string{"": "skipped", "true": "failed"} {
		log := filepath.Join(t.TempDir(), "skipped")
		t.Setenv("CI", ci)
		t.Setenv("LASTCALL_SKIP_LOG", log)
		v := &verdict{TB: t}
		lab.Program(v, "no-such-program")
		noted, _ := os.ReadFile(log)
		if v.ending != want || strings.HasPrefix(string(noted), "no-such-program ") != (want == "skipped") {
			t.Errorf("with CI=%q: %s and noted %q, want %s", ci, v.ending, noted, want)
		}
	}
}
