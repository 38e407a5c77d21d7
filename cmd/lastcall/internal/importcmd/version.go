package importcmd

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/Masterminds/semver/v3"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

const importRunning = "import the output of kubectl get daemonset,deployment --all-namespaces -o yaml instead"

// oldestChart is the first whose values have today's names and defaults. The chart 0.N has the program 1.(N-2).
const oldestChart = "0.25.0"

// addedIn has the release of the program that first read each setting. Earlier ones ignore its variable.
var addedIn = map[string]string{
	"enable-scheduled-event-draining":         "1.2.0",
	"webhook-url":                             "1.2.0",
	"cordon-only":                             "1.4.0",
	"webhook-proxy":                           "1.4.0",
	"taint-node":                              "1.5.0",
	"webhook-template-file":                   "1.8.0",
	"enable-sqs-termination-draining":         "1.9.0",
	"enable-rebalance-monitoring":             "1.10.0",
	"managed-asg-tag":                         "1.11.0",
	"workers":                                 "1.12.0",
	"enable-rebalance-draining":               "1.13.0",
	"emit-kubernetes-events":                  "1.13.1",
	"taint-effect":                            "1.14.1",
	"exclude-from-load-balancers":             "1.16.0",
	"check-tag-before-draining":               "1.17.0",
	"managed-tag":                             "1.17.0",
	"complete-lifecycle-action-delay-seconds": "1.17.2",
	"delete-sqs-msg-if-node-not-found":        "1.20.0",
	"enable-asg-lifecycle-draining":           "1.23.0",
	"heartbeat-interval":                      "1.24.0",
	"heartbeat-until":                         "1.24.0",
	"enable-out-of-service-taint":             "1.25.0",
}

// olderThan is false if the program's version is not known.
func (in *installation) olderThan(version string) bool {
	return in.version != nil && in.version.LessThan(semver.MustParse(version))
}

// fallback is a setting's default, in the chart or else in the version of the program that runs.
func (in *installation) fallback(flag string) string {
	switch {
	case flag == "enable-asg-lifecycle-draining" && !in.olderThan(addedIn[flag]) && (in.helm || in.olderThan("1.23.1")):
		return "true"
	case flag == "enable-scheduled-event-draining" && !in.helm && in.olderThan("1.18.2"):
		return "false"
	}
	o, _ := lookup(byFlag, flag)
	return o.fallback
}

// reviewVersion takes out the settings that the program ignored, or says what is assumed if its version is not known.
func (in *installation) reviewVersion() {
	if in.version == nil {
		in.note(differs, "version", "the input does not say which version of the old handler runs, so the defaults of a recent one are assumed; "+
			"for a chart before %s or a program before v1.23.1, %s", oldestChart, importRunning)
		return
	}
	for _, o := range options {
		if added := addedIn[o.flag]; added == "" || !in.olderThan(added) {
			continue
		}
		if in.changed(o.flag) {
			in.note(notCarried, in.called(o.flag), "v%s of the old handler ignored it, as it came in v%s", in.version, addedIn[o.flag])
		}
		delete(in.settings, o.flag)
	}
}

var taggedVersion = regexp.MustCompile(`(?:^|:)v?(1\.\d+\.\d+)[^/]*$`)

// versionOfImage reads an image or its tag. It returns nil for a tag such as latest.
func versionOfImage(image string) *semver.Version {
	tag := taggedVersion.FindStringSubmatch(image)
	if tag == nil {
		return nil
	}
	version, _ := semver.NewVersion(tag[1]) // it is nil if a number is too large
	return version
}

// versionOfChart returns the newest program that a pin allows. The pin is a version or a range
// of the chart, or a tag of its repository. For a branch or a range with no end, it returns nil.
func versionOfChart(pin *yamltree.Node, faults *yamltree.Faults) *semver.Version {
	const lastMinor, lastPatch = 50, 20
	allowed, err := semver.NewConstraint(pin.Value())
	if err != nil {
		return nil
	}
	var newestFirst []*semver.Version
	for minor := range uint64(lastMinor + 1) {
		for patch := range uint64(lastPatch + 1) {
			program := semver.New(1, minor, patch, "", "")
			if allowed.Check(program) || allowed.Check(chartOf(program)) {
				newestFirst = slices.Insert(newestFirst, 0, program)
			}
		}
	}
	if len(newestFirst) == 0 || newestFirst[0].Minor() == lastMinor {
		return nil
	}
	if chartOf(newestFirst[0]).LessThan(semver.MustParse(oldestChart)) {
		faults.Add(pin.At, "the chart is pinned at %s, and before %s it had other values and defaults: %s", pin.Value(), oldestChart, importRunning)
	}
	return newestFirst[0]
}

func chartOf(program *semver.Version) *semver.Version {
	return semver.MustParse(fmt.Sprintf("0.%d.%d", program.Minor()+2, program.Patch()))
}
