package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// startDemo runs the built demo for a user whose environment points at things that it must leave alone.
func startDemo(t *testing.T, args ...string) (demo *lab.Process, tmp string) {
	t.Helper()
	program, err := lab.Build(t.Context(), "./test/demo")
	lab.Check(t, err)
	binary, err := lab.Binary()
	lab.Check(t, err)

	theirs := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the demo used the user's environment: %s %s", r.Method, r.URL)
	}))
	t.Cleanup(theirs.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	lab.Check(t, os.WriteFile(kubeconfig, []byte("not: [a kubeconfig"), 0o600))
	// The test's own folder has too long a name for a socket.
	tmp, err = os.MkdirTemp("", "d")
	lab.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(tmp) })

	return lab.Start(t, lab.Command{Program: program, Args: args, Env: []string{
		"LASTCALL_BIN=" + binary, "TMPDIR=" + tmp, "KUBEBUILDER_ASSETS=" + os.Getenv("KUBEBUILDER_ASSETS"),
		"KUBECONFIG=" + kubeconfig, "AWS_PROFILE=production", "OTEL_TRACES_SAMPLER=always_off",
		"AWS_ENDPOINT_URL=" + theirs.URL, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + theirs.URL, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + theirs.URL,
	}}), tmp
}

func requireTidyExit(t *testing.T, demo *lab.Process, tmp string, want int) {
	t.Helper()
	if code, err := demo.Wait(t.Context()); code != want || err != nil {
		t.Fatalf("exit status %d, want %d; error %v", code, want, err)
	}
	if left, err := os.ReadDir(tmp); len(left) > 0 || err != nil {
		t.Errorf("the demo left %v behind; error %v", left, err)
	}
}

func TestDemoTellsTheWholeStory(t *testing.T) {
	for _, stage := range []struct {
		name, admits   string
		args, programs []string
	}{
		{name: "in memory", admits: "Stand-ins +an in-memory Kubernetes cluster, EC2 metadata on loopback"},
		{name: "real control plane", admits: "Real .*kube-apiserver", args: []string{"-cluster"}, programs: []string{"etcd", "kube-apiserver"}},
	} {
		t.Run(stage.name, func(t *testing.T) {
			t.Parallel()
			for _, program := range stage.programs {
				lab.Program(t, program)
			}
			svg := filepath.Join(t.TempDir(), "waterfall.svg")
			demo, tmp := startDemo(t, append(stage.args, "-svg", svg)...)
			requireTidyExit(t, demo, tmp, 0)

			rest := demo.Stdout()
			if strings.Contains(rest, "SIGTERM to kube-system/kube-proxy") || strings.Contains(rest, "\x1b") {
				t.Error("a DaemonSet's pod was evicted, or colours were sent to a pipe")
			}
			for _, line := range []string{
				stage.admits,
				`uses: kafka/move-leaders`,
				`EC2 +spot notice`,
				`step cordon: success`,
				`plugin +moved 6 partition leaders of topic orders`,
				`shop/checkout-\w+ is held back by budget shop/checkout`,
				`the budget opens`,
				`SIGTERM to shop/checkout`,
				`SIGTERM to logging/fluent-bit`,
				`SIGTERM to kube-system/coredns`,
				`"evicted": "8 pods"`,
				`"handover": "12 partitions"`,
				`"text": "ip-10-0-4-17: spot-interruption success"`,
				`spot-interruption +\S+ ■+`,
				`move orders +\S+ +■+`,
				`blocked by budget shop/checkout, then evicted`,
				`pod kube-system/coredns-\w+ +\S+ +■+ +wave system`,
			} {
				found := regexp.MustCompile(line).FindStringIndex(rest)
				if found == nil {
					t.Fatalf("%q is missing or out of order", line)
				}
				rest = rest[found[1]:]
			}
			if picture, err := os.ReadFile(svg); err != nil || !strings.Contains(string(picture), "blocked by budget shop/checkout") {
				t.Errorf("the picture does not show the budget: %v\n%s", err, picture)
			}
		})
	}
}

func TestInterruptedDemoCleansUp(t *testing.T) {
	t.Parallel()
	demo, tmp := startDemo(t)
	lab.Eventually(t, "the drain to be under way", func() bool { return demo.Exited() || strings.Contains(demo.Stdout(), "held back") })
	demo.Signal(os.Interrupt)
	requireTidyExit(t, demo, tmp, 130)
}
