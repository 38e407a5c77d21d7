package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/builtin"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/history"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/leader"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/risk"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/limit"
	"github.com/lastcall-dev/lastcall/pipelines"
)

var builtins = builtin.Wire(&deps.Deps{})

// rule is a Kubernetes permission as the chart reads it.
type rule struct {
	Resource      string
	Verbs         []string `yaml:",flow"`
	If            string   `yaml:",omitempty"`
	NamespaceFrom string   `yaml:"namespaceFrom,omitempty"`
	NameFrom      string   `yaml:"nameFrom,omitempty"`
	PlanOnly      bool     `yaml:"planOnly,omitempty"`
	Name          string   `yaml:",omitempty"`
}

// defaultPipeline is as much of one as its permissions depend on.
type defaultPipeline struct {
	Name   string
	Events []string `yaml:",flow"`
	Steps  []struct {
		Uses string
		With map[string]any `yaml:",omitempty"`
	} `yaml:",flow"`
	DrainOnRebalance bool `yaml:"drainOnRebalance,omitempty"`
}

// keys has the settings of an object, each with its own if it is an object or a list of them.
type keys map[string]keys

func keysOf(f engine.Field) keys {
	if f.Kind == engine.KindList {
		return keysOf(f.Item())
	}
	all := keys{}
	for _, field := range f.Fields {
		all[field.Name] = keysOf(field)
	}
	return all
}

func rules(permissions ...engine.Permission) (all []rule) {
	for _, p := range permissions {
		if p.API == "Kubernetes" {
			all = append(all, rule{p.Resource, p.Verbs, p.If, p.NamespaceFrom, p.NameFrom, p.PlanOnly, ""})
		}
	}
	return all
}

func limitRules() (all []rule) {
	for _, p := range limit.Permissions {
		all = append(all, rule{Resource: p.Resource, Verbs: p.Verbs, Name: p.Name})
	}
	return all
}

func writeChartPermissions() error {
	table := struct {
		Always, Limit, Lease, History, Risk []rule
		Actions, Sources                    map[string][]rule
		Roles                               map[engine.Role][]string
		Defaults                            map[string][]defaultPipeline
		Settings                            struct{ Actions, Sources keys }
	}{rules(slices.Concat(daemon.Permissions, kube.ResolvingServices)...), limitRules(), rules(leader.Permission), rules(history.Permission), rules(risk.Permissions...), map[string][]rule{}, map[string][]rule{}, map[engine.Role][]string{}, map[string][]defaultPipeline{}, struct{ Actions, Sources keys }{keys{}, keys{}}}
	for _, action := range builtins.Actions {
		table.Actions[action.Name], table.Settings.Actions[action.Name] = rules(action.Permissions...), keysOf(action.Config)
	}
	for _, source := range builtins.Sources {
		table.Sources[source.Name], table.Roles[source.Role] = rules(source.Permissions...), append(table.Roles[source.Role], source.Name)
		table.Settings.Sources[source.Name] = keysOf(source.Config)
		files := pipelines.Defaults([]pipelines.Source{{Type: source}})
		if slices.Contains(source.Events, engine.RebalanceRecommendation) {
			name := "examples/rebalance-drain" + strings.TrimSuffix("-"+string(source.Role), "-agent") + ".yaml"
			data, _ := fs.ReadFile(pipelines.Shipped(), name) // embedded, so it is there
			files = append(files, pipelines.File{Name: name, Data: data})
		}
		for _, file := range files {
			var config struct{ Pipelines []defaultPipeline }
			if err := yaml.Unmarshal(file.Data, &config); err != nil {
				return fmt.Errorf("reading %s: %w", file.Name, err)
			}
			config.Pipelines[0].DrainOnRebalance = strings.HasPrefix(file.Name, "examples/")
			table.Defaults[source.Name] = append(table.Defaults[source.Name], config.Pipelines[0])
		}
	}
	return writeYAML("chart/permissions.yaml", notice+"# What each built-in needs of the API server, each role's sources, the steps of each source's default pipelines, and the keys of all settings.\n", table)
}

// marked is a list in a cloud template, which is both YAML and HCL. Its comment names a kind of resource, and perhaps an optional action.
var marked = regexp.MustCompile(`\[[^\[\]\n]*\]( # generated: (.+))`)

func writeIAM() error {
	lists := map[string][]string{}
	add := func(option string, permissions []engine.Permission) {
		for _, p := range permissions {
			if key := cmp.Or(p.Resource, "any") + option; p.API == "AWS" {
				lists[key] = append(lists[key], p.Verbs...)
			}
		}
	}
	for _, source := range builtins.Sources {
		add("", source.Permissions)
	}
	for _, action := range builtins.Actions {
		if action.Name == "elb.deregister" || action.Name == "instance.terminate" {
			add(" for "+action.Name, action.Permissions)
		} else {
			add("", action.Permissions)
		}
	}
	for _, path := range []string{"aws/cloudformation.yaml", "aws/terraform/iam.tf"} {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		granted := map[string]bool{}
		text := marked.ReplaceAllStringFunc(string(data), func(line string) string {
			parts := marked.FindStringSubmatch(line)
			verbs := slices.Compact(slices.Sorted(slices.Values(lists[parts[2]])))
			for _, verb := range verbs {
				granted[verb] = true
			}
			return `["` + strings.Join(verbs, `", "`) + `"]` + parts[1]
		})
		for key, verbs := range lists {
			if slices.ContainsFunc(verbs, func(verb string) bool { return !granted[verb] }) {
				return fmt.Errorf("%s needs a statement whose actions are marked %q", path, "# generated: "+key)
			}
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
