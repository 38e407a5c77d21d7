package importcmd

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// config is the part of a lastcall configuration that an import can need.
type config struct {
	Version    int               `yaml:"version"`
	Sources    sources           `yaml:"sources"`
	StepGroups map[string][]step `yaml:"stepGroups,omitempty"`
	Pipelines  []pipeline        `yaml:"pipelines"`
}

type sources struct {
	IMDS *struct{} `yaml:"imds,omitempty"`
	SQS  *queue    `yaml:"sqs,omitempty"`
}

type queue struct {
	QueueURL string `yaml:"queueURL"`
	GroupTag string `yaml:"groupTag,omitempty"`
	Shared   bool   `yaml:"shared,omitempty"`
}

type pipeline struct {
	Name        string             `yaml:"name"`
	Events      []engine.EventType `yaml:"events,flow"`
	If          string             `yaml:"if,omitempty"`
	StartBefore string             `yaml:"startBefore,omitempty"`
	Timeout     string             `yaml:"timeout,omitempty"`
	Concurrency *concurrency       `yaml:"concurrency,omitempty,flow"`
	Steps       []step             `yaml:"steps"`
	Finally     []step             `yaml:"finally,omitempty"`
}

type concurrency struct {
	Limit int `yaml:"limit"`
}

type step struct {
	Name            string   `yaml:"name,omitempty"`
	Uses            string   `yaml:"uses,omitempty"`
	Include         string   `yaml:"include,omitempty"`
	If              string   `yaml:"if,omitempty"`
	Background      bool     `yaml:"background,omitempty"`
	ContinueOnError bool     `yaml:"continueOnError,omitempty"`
	With            settings `yaml:"with,omitempty"`
}

// settings are those of all the actions used.
type settings struct {
	Key                string            `yaml:"key,omitempty"`
	Value              string            `yaml:"value,omitempty"`
	Effect             string            `yaml:"effect,omitempty"`
	Sanitize           bool              `yaml:"sanitize,omitempty"`
	Labels             map[string]string `yaml:"labels,omitempty"`
	Force              string            `yaml:"force,omitempty"`
	IgnoreDoNotDisrupt bool              `yaml:"ignoreDoNotDisrupt,omitempty"`
	GracePeriod        string            `yaml:"gracePeriod,omitempty"`
	PodEvents          bool              `yaml:"podEvents,omitempty"`
	Duration           string            `yaml:"duration,omitempty"`
	Interval           string            `yaml:"interval,omitempty"`
	Until              string            `yaml:"until,omitempty"`
	URL                string            `yaml:"url,omitempty"`
	Proxy              string            `yaml:"proxy,omitempty"`
	Headers            map[string]string `yaml:"headers,omitempty"`
	Body               string            `yaml:"body,omitempty"`
}

// chartValues is the same for lastcall's Helm chart.
type chartValues struct {
	Preset       string            `yaml:"preset"`
	DryRun       bool              `yaml:"dryRun,omitempty"`
	LogFormat    string            `yaml:"logFormat,omitempty"`
	LogLevel     string            `yaml:"logLevel,omitempty"`
	Env          []variable        `yaml:"env,omitempty"`
	Volumes      []verbatim        `yaml:"volumes,omitempty"`
	VolumeMounts []verbatim        `yaml:"volumeMounts,omitempty"`
	StepGroups   map[string][]step `yaml:"stepGroups,omitempty"`
	Agent        chartRole         `yaml:"agent"`
	Controller   chartRole         `yaml:"controller,omitempty"`
}

type chartRole struct {
	Enabled          *bool               `yaml:"enabled,omitempty"`
	Sources          sources             `yaml:"sources,omitempty"`
	ServiceAccount   account             `yaml:"serviceAccount,omitempty"`
	Placement        map[string]verbatim `yaml:",inline"`
	DefaultPipelines *bool               `yaml:"defaultPipelines,omitempty"`

	Pipelines []pipeline `yaml:"pipelines,omitempty"`
}

// verbatim is a part of the input that is carried over as it is.
type verbatim struct{ node *yamltree.Node }

func (v verbatim) MarshalYAML() (any, error) { return toYAML(v.node), nil }

func toYAML(n *yamltree.Node) *yaml.Node {
	out := &yaml.Node{Kind: yaml.ScalarNode, Tag: n.Tag, Value: n.Text}
	switch n.Kind {
	case yamltree.Null:
		out.Tag, out.Value = "!!null", "null"
	case yamltree.Sequence:
		out = &yaml.Node{Kind: yaml.SequenceNode}
	case yamltree.Mapping:
		out = &yaml.Node{Kind: yaml.MappingNode}
	default:
		// Helm would take a bare yes or on for a boolean.
		if n.Tag == "!!str" {
			_ = out.Encode(n.Text) // a string always encodes
		}
	}
	for _, item := range n.Items {
		out.Content = append(out.Content, toYAML(item))
	}
	for _, e := range n.Entries {
		out.Content = append(out.Content, toYAML(e.Key), toYAML(e.Value))
	}
	return out
}

type account struct {
	Annotations map[string]string `yaml:"annotations,omitempty"`
}

type variable struct {
	Name  string     `yaml:"name"`
	Value string     `yaml:"value,omitempty"`
	From  *valueFrom `yaml:"valueFrom,omitempty"`
}

func encode[T config | chartValues](document T) (string, error) {
	var out strings.Builder
	out.WriteString("# Imported from " + oldName + ".\n")
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(document)
	return out.String(), err
}

// literal keeps text from being read as a reference.
func literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }
