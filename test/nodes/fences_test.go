//go:build linux && nodes

package nodes_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestPodsStayInTheCallersCgroup(t *testing.T) {
	r := newRig(t)
	pod := r.run(lab.PodSpec{Node: first.Name})[0]
	own, err := os.ReadFile("/proc/self/cgroup")
	lab.Check(t, err)
	// On cgroup v2 the lab itself is in a leaf of the caller's cgroup.
	callers := regexp.MustCompile(`(?m)/([^/\n]+\.caller)?$`).ReplaceAllString(string(own), "")

	processes, err := filepath.Glob("/proc/[0-9]*/cgroup")
	lab.Check(t, err)
	found := false
	for _, process := range processes {
		memberships, _ := os.ReadFile(process) // It may have ended.
		for line := range strings.Lines(string(memberships)) {
			if !strings.Contains(line, string(pod.UID)) {
				continue
			}
			found = true
			parent, _, _ := strings.Cut(line, "/lastcall-nodes-")
			if !strings.Contains(callers, parent+"\n") || !strings.Contains(line, "-"+first.Name+"/kubepods/") {
				t.Errorf("the pod is in %sand the caller in\n%s", line, own)
			}
		}
	}
	if !found {
		t.Error("the pod has no cgroup")
	}
}
