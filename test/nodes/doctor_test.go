//go:build linux && nodes

package nodes_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// awaitDoctor runs it away from the pods until its report has the text.
func (r *rig) awaitDoctor(role, want string) {
	r.t.Helper()
	lab.Await(r.t, func() error {
		var report json.RawMessage
		r.lastcall(&report, "doctor", "--role", role)
		if !strings.Contains(string(report), want) {
			return fmt.Errorf("doctor does not say %q: %s", want, report)
		}
		return nil
	})
}

func TestDoctorFindsASourceThatFailsInReadyPods(t *testing.T) {
	skipIfShort(t)
	r := newRig(t)
	r.install("", "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:9")
	r.awaitDoctor("agent", "source/imds is not working in lastcall-agent-")

	// The command's own AWS endpoint refuses connections, which is no fault of the installation.
	r.install("")
	r.awaitDoctor("agent", "this machine cannot reach AWS")
	r.awaitDoctor("agent", `"healthy": true`)
}

func TestDoctorFindsAWebhookWhoseServiceSelectsNoPod(t *testing.T) {
	skipIfShort(t)
	r := newRig(t)
	r.install("assistDrains: true")
	inNamespace := func(args ...string) {
		_, err := r.Kubectl(t.Context(), "", append(args, "--namespace", lab.HandlerNamespace)...)
		lab.Check(t, err)
	}
	inNamespace("patch", "service", "lastcall-controller", "--patch", `{"spec": {"selector": {"tier": "platform"}}}`)
	defer func() {
		inNamespace("delete", "service", "lastcall-controller")
		installed = ""
	}()
	// The API server keeps its connections to a webhook.
	inNamespace("delete", "pods", "--selector", "app.kubernetes.io/component=controller")
	inNamespace("rollout", "status", "deployment/lastcall-controller")
	r.awaitDoctor("controller", "lastcall-controller has no ready endpoint")
}
