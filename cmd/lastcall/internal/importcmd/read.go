package importcmd

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
	"github.com/lastcall-dev/lastcall/pipelines"
)

const oldName = "aws-node-termination-handler"

// helmHeading is what "helm get values" prints above them.
var helmHeading = regexp.MustCompile(`(?m)^(USER-SUPPLIED|COMPUTED) VALUES: *$`)

// input is what the files hold: Helm values in the order given, and Kubernetes objects.
type input struct {
	values, objects []*yamltree.Node
}

// read finds the installations in the files. A name, if given, picks one workload.
func read(files []pipelines.File, name string) ([]*installation, error) {
	var in input
	for _, file := range files {
		text := helmHeading.ReplaceAllString(yamltree.PlainText(file.Data), "")
		documents, faults, _ := yamltree.Parse(file.Name, []byte(text))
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
	found, err := in.workloads(name)
	switch {
	case err != nil:
		return nil, err
	case len(found) > 0 && slices.ContainsFunc(in.values, func(n *yamltree.Node) bool { return len(n.Entries) > 0 }):
		return nil, errors.New("the input has both Helm values and a manifest of the handler: give one or the other")
	case len(found) == 0 && len(in.values) > 0:
		return []*installation{in.fromValues()}, nil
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
	case kind == "HelmRelease":
		if document.Get("spec", "valuesFrom").Kind != yamltree.Null {
			faults.Add(document.At, "this HelmRelease has valuesFrom: import the output of helm get values instead")
		}
		in.values = append(in.values, document.Get("spec", "values"))
	case kind != "":
		in.objects = append(in.objects, document)
	case yamltree.Find(document.Entries, oldName) != nil:
		// The values of a chart that has the handler's as a dependency.
		in.values = append(in.values, document.Get(oldName))
	case document.Get("pipelines").Kind != yamltree.Null || document.Get("sources").Kind != yamltree.Null:
		faults.Add(document.At, "this is a lastcall configuration already")
	default:
		in.values = append(in.values, document)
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
