package e2e_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// A client that reflection can reach brings all its operations with it.
func TestTheBinaryHasOnlyTheAWSOperationsThatItCalls(t *testing.T) {
	binary, err := lab.Binary()
	if err != nil {
		t.Fatal(err)
	}
	program, err := os.ReadFile(binary)
	if err != nil {
		t.Fatal(err)
	}
	for function, want := range map[string]bool{
		"sqs.(*Client).ReceiveMessage":                       true,
		"sqs.(*Client).PurgeQueue":                           false,
		"autoscaling.(*Client).DeleteAutoScalingGroup":       false,
		"elasticloadbalancing.(*Client).DeleteLoadBalancer":  false,
		"elasticloadbalancingv2.(*Client).DeleteTargetGroup": false,
	} {
		if got := bytes.Contains(program, []byte(function)); got != want {
			t.Errorf("%s is in the binary: %t, want %t", function, got, want)
		}
	}
}
