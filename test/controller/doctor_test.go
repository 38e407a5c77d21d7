package controller_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// awaitDoctor runs doctor on a replica's configuration until it says each of the texts.
func (r *rig) awaitDoctor(h *lab.Handler, texts ...string) {
	r.t.Helper()
	binary, err := lab.Binary()
	lab.Check(r.t, err)
	config := filepath.Join(r.t.TempDir(), "lastcall.yaml")
	lab.Check(r.t, os.WriteFile(config, []byte(h.Options.Config), 0o600))
	env := append([]string{"KUBECONFIG=" + h.Options.Kubeconfig, "POD_NAMESPACE=" + r.Namespace}, h.Options.Env...)
	lab.Await(r.t, func() error {
		p := lab.Start(r.t, lab.Command{Program: binary, Args: []string{"doctor", "--config", config}, Env: env})
		_, err := p.Wait(r.t.Context())
		lab.Check(r.t, err)
		for _, text := range texts {
			if !strings.Contains(p.Stdout(), text) {
				return fmt.Errorf("doctor does not say %q:\n%s", text, p.Logs())
			}
		}
		return nil
	})
}

func TestDoctorTellsWhetherADryRunEvictionArrives(t *testing.T) {
	r := newAssisting(t, "1h", "1h")
	namesake := r.Pod(lab.PodSpec{Name: r.Namespace, Node: r.node})
	h := r.lead()
	r.kubectl("cordon", r.node)
	r.awaitDoctor(h, "ok    source nodeRemoval: a dry-run eviction has reached its webhook")

	// The registration stays as it was, as it does behind a firewall.
	h.Kill()
	_, port, _ := net.SplitHostPort(r.backends[0])
	r.awaitDoctor(h, "fail  source nodeRemoval", "did not reach the webhook on TCP port "+port, "firewall rules")
	r.wantNothingStarted()
	if pod, err := r.Client.Pods(r.Namespace).Get(t.Context(), namesake.Name); err != nil || pod.DeletionTimestamp != nil {
		t.Errorf("the pod that the dry run names was evicted: %v", err)
	}
}

func TestDoctorTriesTheHTTPSourcesPort(t *testing.T) {
	r := newPosting(t)
	h := r.leader(r.replica(0))
	r.awaitDoctor(h, "ok    source http: it answers on its port")
	h.Kill()
	r.awaitDoctor(h, "skip  source http: nothing answers at "+r.backends[0])
	h.Options.Env = append(h.Options.Env, "POD_NAME=controller")
	r.awaitDoctor(h, "fail  source http: nothing answers at "+r.backends[0])

	r.backends[0] = strings.TrimPrefix(r.serve(http.NotFoundHandler()), "http://")
	h.Options.Config = r.replica(0).Config
	r.awaitDoctor(h, "fail  source http: something else answers at "+r.backends[0])
}
