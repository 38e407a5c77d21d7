package importcmd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// given is a setting as the input has it.
type given struct {
	// name is how the input spells it.
	name  string
	at    yamltree.Position
	value string
	// from is set if the value is kept elsewhere, and is not known here.
	from *valueFrom
}

type valueFrom struct {
	Secret    *keyRef `yaml:"secretKeyRef,omitempty"`
	ConfigMap *keyRef `yaml:"configMapKeyRef,omitempty"`
}

type keyRef struct {
	Name string `yaml:"name"`
	Key  string `yaml:"key"`
}

func (v *valueFrom) String() string {
	switch {
	case v.Secret != nil:
		return fmt.Sprintf("the key %s of the Secret %s", v.Secret.Key, v.Secret.Name)
	case v.ConfigMap != nil:
		return fmt.Sprintf("the key %s of the ConfigMap %s", v.ConfigMap.Key, v.ConfigMap.Name)
	}
	return "a value that only the running pod has"
}

// noteKind says what a note asks of the reader.
type noteKind string

const (
	toDo       noteKind = "action"
	notCarried noteKind = "not-carried"
	differs    noteKind = "differs"
)

// note is a remark on one setting. It never holds a value that could be secret.
type note struct {
	Kind    noteKind `json:"kind"`
	Setting string   `json:"setting"`
	Message string   `json:"message"`
}

// installation is one DaemonSet or Deployment of the old handler.
type installation struct {
	name string
	// settings are by flag, with numbers and booleans in Go's spelling.
	settings map[string]given
	// helm is set for Helm values, whose defaults are not all the program's.
	helm bool
	// version is the program's, or nil if the input does not tell.
	version *semver.Version
	// passed are the variables that mean the same to lastcall.
	passed             []given
	accountAnnotations map[string]string
	// placement has the pods' nodeSelector, affinity and tolerations, by those names.
	placement map[string]verbatim
	// pod and container are the manifest's, if it is one.
	pod, container *yamltree.Node
	notes          []note
	faults         yamltree.Faults
}

func (in *installation) note(kind noteKind, setting, format string, args ...any) {
	if n := (note{kind, setting, fmt.Sprintf(format, args...)}); !slices.Contains(in.notes, n) {
		in.notes = append(in.notes, n)
	}
}

// set takes a setting in place of any earlier one. An empty value means the default.
func (in *installation) set(o option, g given) {
	trimmed := strings.ToLower(strings.TrimSpace(g.value))
	switch {
	case g.from != nil:
	case o.flag != webhookTemplate && unrendered.MatchString(g.value):
		in.faults.Add(g.at, "%s %s", g.name, renderFirst)
	case trimmed == "":
		delete(in.settings, o.flag)
		return
	case o.kind == boolean:
		yes := slices.Contains([]string{"true", "t", "1", "yes", "y", "on"}, trimmed)
		if !yes && !slices.Contains([]string{"false", "f", "0", "no", "n", "off"}, trimmed) {
			in.faults.Add(g.at, "%s must be true or false", g.name)
		}
		g.value = strconv.FormatBool(yes)
	case o.kind == number:
		i, err := strconv.ParseInt(strings.TrimSuffix(trimmed, ".0"), 10, 32)
		if err != nil {
			in.faults.Add(g.at, "%s must be a whole number, with no unit", g.name)
		}
		g.value = strconv.FormatInt(i, 10)
	case o.flag != webhookTemplate:
		g.value = strings.TrimSpace(g.value)
	}
	in.settings[o.flag] = g
}

// passedOn are read by the libraries of both programs.
var passedOn = []string{
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "TZ", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
	"AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CA_BUNDLE", "AWS_USE_FIPS_ENDPOINT",
}

func (in *installation) setVariable(g given) {
	o, known := lookup(byEnv, g.name)
	switch {
	case known && o.dropped == fromPod && g.from != nil:
	case known:
		in.set(o, g)
	case slices.Contains(passedOn, strings.ToUpper(g.name)):
		in.passed = append(slices.DeleteFunc(in.passed, func(other given) bool { return other.name == g.name }), g)
	default:
		in.unknown(g.name, byEnv)
	}
}

func (in *installation) unknown(name string, by func(option) string) {
	hint := ""
	if closest := humanize.Closest(name, names(by)); closest != "" {
		hint = fmt.Sprintf("; did you mean %s?", closest)
	}
	in.note(notCarried, name, "this is no setting of the old handler that import knows%s", hint)
}

// forget takes back the note on a variable that has turned out to have a use.
func (in *installation) forget(variable string) {
	in.notes = slices.DeleteFunc(in.notes, func(n note) bool { return n.Kind == notCarried && n.Setting == variable })
}

func (in *installation) text(flag string) string {
	return cmp.Or(in.settings[flag].value, in.fallback(flag))
}

func (in *installation) on(flag string) bool { return in.text(flag) == "true" }

func (in *installation) number(flag string) int {
	i, _ := strconv.Atoi(in.text(flag)) // set has checked it
	return i
}

// changed reports whether a setting may have another value than its default.
func (in *installation) changed(flag string) bool {
	return in.settings[flag].from != nil || in.text(flag) != in.fallback(flag)
}

// called gives a setting's name as the input has it, or would have.
func (in *installation) called(flag string) string {
	o, _ := lookup(byFlag, flag)
	if in.helm {
		return cmp.Or(in.settings[flag].name, o.helm, o.env)
	}
	return cmp.Or(in.settings[flag].name, o.env)
}

func (in *installation) mode() mode {
	if in.on("enable-sqs-termination-draining") {
		return queueMode
	}
	return metadataMode
}

// review settles deprecated settings, and notes those that will not be translated.
func (in *installation) review() {
	// These are passed on without being looked at.
	byReference := []string{"queue-url", "webhook-url", "webhook-proxy", "aws-region", "aws-endpoint", "metadata-url"}
	for _, o := range options {
		g, successor := in.settings[o.flag], replacedBy[o.flag]
		_, overridden := in.settings[successor]
		switch {
		case !in.changed(o.flag):
		case o.dropped != "":
			in.note(notCarried, g.name, "%s", o.dropped)
		case o.only != "" && o.only != in.mode():
			in.note(notCarried, g.name, "it applies only to %s mode, and this installation is in %s mode", o.only, in.mode())
			delete(in.settings, o.flag)
		case g.from != nil && g.from.ConfigMap != nil && !slices.Contains(byReference, o.flag):
			in.note(notCarried, g.name, "it comes from %s, so the default is used; give that ConfigMap to import as another file", g.from)
		case g.from != nil && !slices.Contains(byReference, o.flag):
			in.note(notCarried, g.name, "it comes from %s, which import does not read, so the default is used; edit the result", g.from)
		case successor != "" && (overridden || in.helm && !in.olderThan("1.17.0")):
			// The chart always sets the successor.
			if in.text(o.flag) != in.text(successor) {
				in.note(notCarried, g.name, "it is deprecated, and %s overrides it, also at its default", in.called(successor))
			}
		case successor != "":
			in.settings[successor] = g
		}
	}
}
