package importcmd

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

const renderFirst = "still has a template of Helm, Jinja or Terraform in it: render it first, or import the output of helm get values"

var (
	// Variables in capitals are left alone, as lastcall reads those too.
	unrendered = regexp.MustCompile(`\{\{|\{%|%\{|\$\{ ?[a-z][\w.]+`)
	terraform  = regexp.MustCompile(`(?m)^(resource|module) "`)
)

func onlyInWebhookTemplate(text string) bool {
	for line := range strings.Lines(text) {
		if unrendered.MatchString(line) && !strings.Contains(line, "webhookTemplate") {
			return false
		}
	}
	return true
}

// release is a chart as a deployment tool installs it.
type release struct {
	name, chart string
	// version is the chart's, or a range, or nothing.
	version *yamltree.Node
	// layers are values, or YAML text with values, of which later ones override earlier ones.
	layers []*yamltree.Node
	// set has entries with a name and a value, as for helm --set.
	set []*yamltree.Node
	// elsewhere is set if some values are not in the input.
	elsewhere bool
	// patches are the keys under which the tool changes what the chart renders.
	patches []string
}

// present gives those of the keys that are not empty.
func present(n *yamltree.Node, keys ...string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return len(n.Get(key).List()) == 0 })
}

func hasAny(n *yamltree.Node, keys ...string) bool { return len(present(n, keys...)) > 0 }

// releasesIn knows Flux, Argo CD, k3s, Kustomize and helmfile.
func releasesIn(document *yamltree.Node) (all []release) {
	name, spec := document.Get("metadata", "name").Value(), document.Get("spec")
	switch kind := document.Get("kind").Value(); kind {
	case "HelmRelease":
		chart := cmp.Or(spec.Get("chart", "spec", "chart").Value(), spec.Get("chart", "name").Value(), spec.Get("chartRef", "name").Value(), name)
		return []release{{
			name: name, chart: chart, layers: spec.Get("values").List(),
			version:   cmp.Or(append(spec.Get("chart", "spec", "version").List(), spec.Get("chart", "version"))...),
			elsewhere: hasAny(spec, "valuesFrom"),
			patches:   present(spec, "postRenderers"),
		}}
	case "Application", "ApplicationSet":
		if kind == "ApplicationSet" {
			spec = spec.Get("template", "spec")
		}
		for _, source := range slices.Concat(spec.Get("source").List(), spec.Get("sources").List()) {
			helm := source.Get("helm")
			// Argo CD reads only one of the two.
			values := slices.Concat(helm.Get("valuesObject").List(), helm.Get("values").List())
			if chart := cmp.Or(source.Get("chart").Value(), source.Get("path").Value()); chart != "" {
				all = append(all, release{
					name: name, chart: chart + " " + source.Get("repoURL").Value(), version: source.Get("targetRevision"),
					layers: values[:min(len(values), 1)], set: helm.Get("parameters").List(),
					elsewhere: hasAny(helm, "valueFiles", "fileParameters"),
				})
			}
		}
	case "HelmChart":
		return []release{{
			name: name, chart: spec.Get("chart").Value(), version: spec.Get("version"),
			layers:    slices.Concat(spec.Get("valuesContent").List(), spec.Get("set").List()),
			elsewhere: hasAny(spec, "valuesSecrets"),
		}}
	case "Kustomization", "":
		for _, chart := range document.Get("helmCharts").List() {
			all = append(all, release{
				name: chart.Get("releaseName").Value(), chart: chart.Get("name").Value(), version: chart.Get("version"), layers: chart.Get("valuesInline").List(),
				elsewhere: hasAny(chart, "valuesFile", "additionalValuesFiles"),
			})
		}
		for _, r := range document.Get("releases").List() {
			values := r.Get("values").List()
			isFile := func(n *yamltree.Node) bool { return n.Kind != yamltree.Mapping }
			all = append(all, release{
				name: r.Get("name").Value(), chart: r.Get("chart").Value(), version: r.Get("version"),
				layers: slices.DeleteFunc(slices.Clone(values), isFile), set: r.Get("set").List(),
				elsewhere: slices.ContainsFunc(values, isFile) || hasAny(r, "secrets", "valuesTemplate"),
				patches:   present(r, "strategicMergePatches", "jsonPatches", "transformers", "postRenderer"),
			})
		}
	}
	return all
}

// addWrapped takes the handler's values out of a deployment tool's file, and reports whether the document is one.
func (in *input) addWrapped(document *yamltree.Node, faults *yamltree.Faults) bool {
	if handler := document.Get("spec", "nodeTerminationHandler"); handler.Kind == yamltree.Mapping {
		in.values, in.kops = append(in.values, fromKops(handler, faults)), true
		return true
	}
	releases := releasesIn(document)
	for _, r := range releases {
		ours := r.chart == "" || strings.Contains(r.chart, "node-termination-handler")
		if chart, _, _ := strings.Cut(r.chart, " "); in.name != "" && r.name != in.name || in.name == "" && !ours {
			in.otherCharts = append(in.otherCharts, chart)
			continue
		}
		in.releases, in.values = append(in.releases, r.name), append(in.values, &yamltree.Node{Kind: yamltree.Mapping})
		for _, layer := range r.layers {
			documents := []*yamltree.Node{layer}
			if layer.Kind == yamltree.Scalar {
				var own yamltree.Faults
				documents, own, _ = yamltree.Parse(layer.At.String()+", in its text", []byte(layer.Text))
				*faults = append(*faults, own...)
			}
			for _, values := range documents {
				in.values = append(in.values, nested(values, faults))
			}
		}
		for _, parameter := range r.set {
			in.values = append(in.values, nested(parameterOf(parameter), faults))
		}
		if r.elsewhere {
			faults.Add(document.At, "this release has further values in files or under valuesFrom: import the output of helm get values instead")
		}
		refusePatches(document, r.patches, faults)
		in.version = cmp.Or(versionOfChart(r.version, faults), in.version)
	}
	return len(releases) > 0
}

// kustomizeEdits are the keys under which Kustomize, and the tools that run it, change what they are given.
var kustomizeEdits = strings.Fields("patches patchesStrategicMerge patchesJson6902 replacements transformers components images configMapGenerator secretGenerator postBuild")

// patchesIn returns the keys under which a document changes a manifest that may be given beside it.
func patchesIn(document *yamltree.Node) []string {
	switch kind, spec := document.Get("kind").Value(), document.Get("spec"); {
	case kind == "Application":
		var keys []string
		for _, source := range slices.Concat(spec.Get("source").List(), spec.Get("sources").List()) {
			keys = append(keys, present(source.Get("kustomize"), kustomizeEdits...)...)
		}
		return keys
	case kind == "Kustomization", kind == "Component", kind == "" && hasKustomizeInput(document):
		return slices.Concat(present(document, kustomizeEdits...), present(spec, kustomizeEdits...))
	}
	return nil
}

// hasKustomizeInput tells a Kustomization that has no kind from values, whose resources are not a list.
func hasKustomizeInput(document *yamltree.Node) bool {
	return document.Get("resources").Kind == yamltree.Sequence || hasAny(document, "bases", "helmCharts")
}

func refusePatches(document *yamltree.Node, keys []string, faults *yamltree.Faults) {
	for _, key := range keys {
		faults.Add(document.At, "%s can change the handler after it is rendered: %s", key, importRunning)
	}
}

var keyPart = regexp.MustCompile(`(\\.|[^.\\])+`)

// parameterOf turns a.b=c into values. A dot after a backslash is part of its key.
func parameterOf(parameter *yamltree.Node) *yamltree.Node {
	value := parameter.Get("value")
	for _, key := range slices.Backward(keyPart.FindAllString(parameter.Get("name").Value(), -1)) {
		name := &yamltree.Node{At: parameter.At, Kind: yamltree.Scalar, Tag: "!!str", Text: strings.ReplaceAll(key, `\.`, ".")}
		value = &yamltree.Node{At: parameter.At, Kind: yamltree.Mapping, Entries: []yamltree.Entry{{Key: name, Value: value}}}
	}
	return value
}

// telling reports whether no chart but the handler's is likely to have a key.
func telling(e yamltree.Entry) bool {
	_, known := lookup(byHelm, e.Key.Text)
	return known && (strings.HasSuffix(e.Key.Text, "Draining") || slices.Contains([]string{"enableRebalanceMonitoring", "cordonOnly", "taintNode", "managedTag", "nodeTerminationGracePeriod"}, e.Key.Text))
}

// nested finds the handler's values in those of a chart that has it as a dependency, under its name or an alias.
func nested(values *yamltree.Node, faults *yamltree.Faults) *yamltree.Node {
	var paths []string
	found := values
	var search func(n *yamltree.Node, path string)
	search = func(n *yamltree.Node, path string) {
		for _, e := range n.Entries {
			if e.Key.Text == oldName || slices.ContainsFunc(e.Value.Entries, telling) {
				paths, found = append(paths, path+e.Key.Text), e.Value
			} else {
				search(e.Value, path+e.Key.Text+".")
			}
		}
	}
	if !slices.ContainsFunc(values.Entries, telling) {
		search(values, "")
	}
	if len(paths) > 1 {
		faults.Add(values.At, "the handler's values are under %s: import each with --key", strings.Join(paths, " and "))
	}
	return found
}

// fromKops gives the chart's values for a Cluster's spec.nodeTerminationHandler. kOps has defaults and a few names of its own.
func fromKops(handler *yamltree.Node, faults *yamltree.Faults) *yamltree.Node {
	if handler.Get("enabled").Value() == "false" {
		faults.Add(handler.At, "this Cluster has its handler turned off, so there is nothing to import")
	}
	defaults, _, _ := yamltree.Parse("the defaults of kOps", []byte("{enableSqsTerminationDraining: true, excludeFromLoadBalancers: true}"))
	renamed := &yamltree.Node{At: handler.At, Kind: yamltree.Mapping}
	for _, e := range handler.Entries {
		key := *e.Key
		key.Text = cmp.Or(map[string]string{
			"enableSQSTerminationDraining": "enableSqsTerminationDraining", "managedASGTag": "managedTag", "prometheusEnable": "enablePrometheusServer",
			"deleteSQSMsgIfNodeNotFound": "deleteSqsMsgIfNodeNotFound",
		}[key.Text], key.Text)
		renamed.Entries = append(renamed.Entries, yamltree.Entry{Key: &key, Value: e.Value})
	}
	return yamltree.Merge(defaults[0], renamed)
}
