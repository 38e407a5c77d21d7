package importcmd

import "testing"

func TestDefaultsAndSettingsAreThoseOfTheVersionThatRuns(t *testing.T) {
	const scaleIn, maintenance, assumed = "scale-in: ", "maintenance: ", "differs version: "
	running := func(tag, env string) string {
		return "{kind: DaemonSet, spec: {template: {spec: {containers: [{image: 'registry.test:5000/" + oldName + tag + "', env: [" + env + "]}]}}}}"
	}
	pinned := func(version, values string) string {
		return "{helmCharts: [{name: " + oldName + ", version: '" + version + "', valuesInline: {" + values + "}}]}"
	}
	for input, want := range map[string][]string{
		running(":v1.18.1", ""):             {"!" + maintenance, "!" + scaleIn, "!" + assumed},
		running(":v1.18.2@sha256:00", ""):   {maintenance, "!" + scaleIn, "!" + assumed},
		running(":v1.23.0-linux-arm64", ""): {scaleIn},
		running(":v1.23.1", ""):             {"!" + scaleIn},
		running(":latest", ""):              {maintenance, assumed},
		running("", ""):                     {maintenance, assumed},
		running(":v1.19.0", "{name: ENABLE_ASG_LIFECYCLE_DRAINING, value: 'true'}"): {"!" + scaleIn, "not-carried ENABLE_ASG_LIFECYCLE_DRAINING: v1.19.0"},
		"image: {tag: v1.19.0}":                             {"!" + scaleIn, "!" + assumed},
		"cordonOnly: false":                                 {scaleIn, assumed},
		pinned("0.25.0", "enableOutOfServiceTaint: true"):   {scaleIn, "!out-of-service", "not-carried enableOutOfServiceTaint: v1.23.0", "!" + assumed},
		pinned(">=0.21.0", "enableOutOfServiceTaint: true"): {scaleIn, "out-of-service", assumed},
		pinned("~0.26.0", "enableOutOfServiceTaint: true"):  {scaleIn, "!out-of-service"},
		pinned("0.31.0", "enableOutOfServiceTaint: true"):   {scaleIn, "out-of-service"},
	} {
		t.Run(input, func(t *testing.T) { contains(t, mustImport(t, requestFor(input)).outline(t), want...) })
	}
}
