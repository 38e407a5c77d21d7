package deploy_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// The chart and doctor each know what an action needs, so this keeps the two in step.
func TestDoctorFindsTheReleaseAndMissesNoRight(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	install(t, l, `
preset: aws
controller:
  sources: {nodeCondition: {conditions: [{type: KernelDeadlock}]}}
  pipelines:
    - name: everything
      events: [node-condition]
      steps: [{uses: cordon}, {uses: capacity.wait}, {uses: surge}, {uses: drain}, {uses: volumes.wait}, {uses: node.delete}]`)
	for _, role := range []string{"agent", "controller"} {
		want := fmt.Sprintf("service account %s/%s-lastcall-%s has the", l.Namespace, l.Namespace, role)
		lab.Await(t, func() error {
			p, _ := attempt(t, lab.Command{Program: binary(t), Args: []string{"doctor", "--kubeconfig", l.Admin.Kubeconfig, "--namespace", l.Namespace, "--role", role}})
			if !strings.Contains(p.Stdout(), want) {
				return fmt.Errorf("doctor does not say %q:\n%s", want, p.Logs())
			}
			return nil
		})
	}
}

func TestDoctorDoesNotVouchForHooksThatNobodyServes(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	config := write(t, filepath.Join(t.TempDir(), "lastcall.yaml"), "sources: {nodeRemoval: {webhook: absent, preStopWebhook: absent}}")
	p, _ := attempt(t, lab.Command{Program: binary(t), Args: []string{"doctor", "--kubeconfig", l.Admin.Kubeconfig, "--config", config}})
	if !strings.Contains(p.Stdout(), "skip  preStop hooks: they are served beside the eviction webhook") {
		t.Errorf("doctor says:\n%s", p.Logs())
	}
}
