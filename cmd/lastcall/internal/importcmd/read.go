package importcmd

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
	"github.com/lastcall-dev/lastcall/pipelines"
)

const oldName = "aws-node-termination-handler"

// helmHeading is what "helm get values" prints above them.
var helmHeading = regexp.MustCompile(`(?m)^(USER-SUPPLIED|COMPUTED) VALUES: *$`)

// input is what the files hold: Helm values in the order given, and Kubernetes objects.
type input struct {
	values, objects []*yamltree.Node
	// name, if set, picks a workload or a release, and key the path to the values in a larger file.
	name, key string
	// releases names those of the old chart, and otherCharts the charts of the rest.
	releases, otherCharts []string
	kops                  bool
	// version is that of the program in the chart that a release pins, or nil.
	version *semver.Version
}

// read finds the installations in the files.
func read(files []pipelines.File, name, key string) ([]*installation, error) {
	in := input{name: name, key: key}
	for _, file := range files {
		text := helmHeading.ReplaceAllString(yamltree.PlainText(file.Data), "")
		documents, faults, _ := yamltree.Parse(file.Name, []byte(text))
		if len(faults) > 0 && unrendered.MatchString(text) && !onlyInWebhookTemplate(text) || terraform.MatchString(text) {
			return nil, fmt.Errorf("%s %s", file.Name, renderFirst)
		}
		if len(bytes.TrimSpace(file.Data)) == 0 {
			// More likely a command that failed ahead of a pipe than a wish for the defaults.
			faults.Add(yamltree.Position{File: file.Name}, "the file is empty; for the chart's default values, write {}")
		}
		if len(documents) == 0 {
			in.values = append(in.values, &yamltree.Node{Kind: yamltree.Mapping})
		}
		for _, document := range documents {
			in.add(document, &faults)
		}
		if err := faults.Err(); err != nil {
			return nil, err
		}
	}
	if len(in.releases) > 0 {
		name = ""
	}
	found, err := in.workloads(name)
	switch releases := slices.Compact(slices.Sorted(slices.Values(in.releases))); {
	case len(releases) > 1:
		return nil, fmt.Errorf("the input has several releases of the handler (%s): import each with --name", strings.Join(releases, ", "))
	case err != nil:
		return nil, err
	case len(found) > 0 && slices.ContainsFunc(in.values, func(n *yamltree.Node) bool { return len(n.Entries) > 0 }):
		return nil, errors.New("the input has both Helm values and a manifest of the handler: give one or the other")
	case len(found) == 0 && len(in.values) > 0:
		return []*installation{in.fromValues()}, nil
	case len(found) == 0 && len(in.otherCharts) > 0:
		return nil, fmt.Errorf("the input has no release of %s, only of %s; if one is that chart under another name, give --name with the release's", oldName, strings.Join(in.otherCharts, ", "))
	case len(found) == 0:
		return nil, fmt.Errorf("the manifest has no DaemonSet, Deployment or Pod that runs %s", oldName)
	}
	return found, nil
}

func (in *input) add(document *yamltree.Node, faults *yamltree.Faults) {
	switch kind := document.Get("kind").Value(); {
	case document.Kind != yamltree.Mapping:
		faults.Add(document.At, "expected Helm values or a Kubernetes object, but found %s", document.Kind)
	case strings.HasSuffix(kind, "List"):
		for _, item := range document.Get("items").List() {
			in.add(item, faults)
		}
	case in.key != "":
		if values := document.Get(strings.Split(in.key, ".")...); values.Kind == yamltree.Mapping {
			in.values = append(in.values, values)
		} else if kind != "" {
			in.objects = append(in.objects, document)
		} else {
			faults.Add(document.At, "there are no values under the key %s", in.key)
		}
	case len(patchesIn(document)) > 0:
		refusePatches(document, patchesIn(document), faults)
	case in.addWrapped(document, faults):
	case kind != "":
		in.objects = append(in.objects, document)
	case document.Get("pipelines").Kind != yamltree.Null || document.Get("sources").Kind != yamltree.Null:
		faults.Add(document.At, "this is a lastcall configuration already")
	default:
		in.values = append(in.values, nested(document, faults))
	}
}

// object returns an empty value if the input lacks the object.
func (in *input) object(kind, name string) *yamltree.Node {
	for _, o := range in.objects {
		if o.Get("kind").Value() == kind && o.Get("metadata", "name").Value() == name {
			return o
		}
	}
	return &yamltree.Node{Kind: yamltree.Null}
}

// fromConfigMap gives g its value if the input has the ConfigMap, and a reference if not.
func (in *input) fromConfigMap(g given, name, key string) given {
	if value := in.object("ConfigMap", name).Get("data", key); value.Kind == yamltree.Scalar {
		g.value, g.at = value.Text, value.At
	} else {
		g.from = &valueFrom{ConfigMap: &keyRef{name, key}}
	}
	return g
}

// variable reads one entry of a container's env. A Secret is never opened, even if the input has it.
func (in *input) variable(entry *yamltree.Node) given {
	g := given{name: entry.Get("name").Value(), at: entry.Get("value").At, value: entry.Get("value").Value()}
	from := entry.Get("valueFrom")
	switch secret, configMap := from.Get("secretKeyRef"), from.Get("configMapKeyRef"); {
	case configMap.Kind != yamltree.Null:
		return in.fromConfigMap(g, configMap.Get("name").Value(), configMap.Get("key").Value())
	case secret.Kind != yamltree.Null:
		g.from = &valueFrom{Secret: &keyRef{secret.Get("name").Value(), secret.Get("key").Value()}}
	case from.Kind != yamltree.Null:
		g.from = &valueFrom{}
	}
	return g
}

// roleAnnotation keeps what ties a service account to an IAM role.
func roleAnnotation(annotations *yamltree.Node) map[string]string {
	const key = "eks.amazonaws.com/role-arn"
	if role := annotations.Get(key).Value(); role != "" {
		return map[string]string{key: role}
	}
	return nil
}
