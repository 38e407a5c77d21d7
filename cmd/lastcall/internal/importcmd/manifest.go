package importcmd

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

const (
	aboutPods      = "these shape the pods, not what they do; set what you still need in the values of lastcall's chart"
	noWindows      = "for Windows nodes, set agent.windows.enabled in the values of lastcall's chart"
	noTemplateFile = "the input does not have this file, so the default message is used; give import the ConfigMap that is mounted there, or --template FILE"
)

// workloads reads each container that runs the old handler.
func (in *input) workloads(name string) (found []*installation, err error) {
	var all []string
	for _, object := range in.objects {
		pod, called := object.Get("spec", "template", "spec"), object.Get("metadata", "name").Value()
		if object.Get("kind").Value() == "Pod" {
			pod = object.Get("spec")
		}
		for _, container := range pod.Get("containers").List() {
			if !runsHandler(container) {
				continue
			}
			if all = append(all, called); name == "" || name == called {
				found = append(found, in.fromContainer(called, pod, container))
			}
		}
	}
	if name != "" && len(found) == 0 {
		return nil, fmt.Errorf("no workload of the handler is named %q; the input has [%s]", name, strings.Join(all, ", "))
	}
	return found, nil
}

// runsHandler also knows an image that was copied under another name, by the variables that only the handler reads.
func runsHandler(container *yamltree.Node) bool {
	return strings.Contains(container.Get("image").Value()+container.Get("name").Value(), "node-termination-handler") ||
		slices.ContainsFunc(container.Get("env").List(), func(entry *yamltree.Node) bool {
			o, _ := lookup(byEnv, entry.Get("name").Value())
			return strings.HasSuffix(o.env, "_DRAINING")
		})
}

func (in *input) fromContainer(name string, pod, container *yamltree.Node) *installation {
	found := &installation{name: name, settings: map[string]given{}, pod: pod, container: container, version: versionOfImage(container.Get("image").Value())}
	account := in.object("ServiceAccount", pod.Get("serviceAccountName").Value())
	found.accountAnnotations = roleAnnotation(account.Get("metadata", "annotations"))
	env := environment{}
	for _, g := range in.variables(found, container) {
		g = env.expand(g)
		env[g.name] = g
		found.setVariable(g)
	}
	words := container.Get("args").List()
	if command := container.Get("command").List(); len(command) > 0 {
		words = slices.Concat(command[1:], words)
		if strings.HasSuffix(command[0].Value(), "sh") {
			found.faults.Add(command[0].At, "the handler is started through a shell, whose script import cannot read: list its flags under args")
		}
	}
	found.readFlags(words, env)
	for _, word := range words {
		for _, reference := range kubeReference.FindAllString(word.Value(), -1) {
			found.forget(strings.Trim(reference, "$()"))
		}
	}
	if found.changed("webhook-template-file") {
		in.readTemplateFile(found)
	}
	for _, key := range placementKeys {
		found.place(key, pod.Get(key))
	}
	if found.mode() == metadataMode && slices.ContainsFunc(pod.Get("nodeSelector").Entries, func(e yamltree.Entry) bool { return e.Value.Value() == "windows" }) {
		found.note(notCarried, name, noWindows)
	}
	return found
}

// variables lists a container's environment, with those that take precedence last.
func (in *input) variables(found *installation, container *yamltree.Node) (all []given) {
	for _, source := range container.Get("envFrom").List() {
		kind, name := "ConfigMap", source.Get("configMapRef", "name").Value()
		if name == "" {
			kind, name = "Secret", source.Get("secretRef", "name").Value()
		}
		object := in.object(kind, name)
		if object.Kind == yamltree.Null {
			found.note(notCarried, "envFrom", "the input lacks the %s %s, so any settings in it are missed; give it to import as another file", kind, name)
		}
		for _, e := range slices.Concat(object.Get("data").Entries, object.Get("stringData").Entries) {
			g := given{name: source.Get("prefix").Value() + e.Key.Text, at: e.Value.At}
			if kind == "Secret" {
				g.from = &valueFrom{Secret: &keyRef{name, e.Key.Text}}
			} else {
				g.value = e.Value.Value()
			}
			all = append(all, g)
		}
	}
	for _, entry := range container.Get("env").List() {
		if value := entry.Get("value"); entry.Get("name").Value() == "" || value.Kind == yamltree.Mapping || value.Kind == yamltree.Sequence {
			found.faults.Add(entry.At, "each item of env needs a name and a single value; put quotes around one that starts with { or [")
		}
		all = append(all, in.variable(entry))
	}
	return all
}

type environment map[string]given

var kubeReference = regexp.MustCompile(`\$\$|\$\([^()]+\)`)

// expand replaces $(NAME) as the kubelet does. In a template, a value that is unknown or secret stays a variable.
func (env environment) expand(g given) given {
	written, isTemplate := g.value, g.name == "WEBHOOK_TEMPLATE" || g.name == "webhookTemplate" || g.name == "--"+webhookTemplate
	g.value = kubeReference.ReplaceAllStringFunc(written, func(reference string) string {
		other, set := env[strings.Trim(reference, "$()")]
		switch {
		case reference == "$$":
			return "$"
		case !set:
			return reference
		case isTemplate && reference != written && (other.from != nil || secretWords.MatchString(other.name) || strings.HasPrefix(other.name, "WEBHOOK_")):
			return fmt.Sprintf("{{ env %q }}", other.name)
		case other.from != nil && reference == written:
			g.from = other.from
		case other.from != nil:
			g.from = &valueFrom{}
		}
		return other.value
	})
	if g.from != nil {
		g.value = ""
	}
	return g
}

// readFlags follows Go's flag package: one dash or two, no separate value for a boolean, and no flags after another word.
func (in *installation) readFlags(words []*yamltree.Node, env environment) {
	for i := 0; i < len(words); i++ {
		word := words[i]
		if !strings.HasPrefix(word.Value(), "-") || word.Text == "--" {
			in.note(notCarried, "args", "the handler ignored the word on line %d, which is no flag, and all after it", word.At.Line)
			return
		}
		flag, value, hasValue := strings.Cut(strings.TrimLeft(word.Text, "-"), "=")
		o, known := lookup(byFlag, flag)
		switch {
		case strings.ContainsAny(flag, " \t\n"):
			in.faults.Add(word.At, "a flag and its value must be joined by =, or be two items")
			continue
		case !known:
			in.unknown("--"+flag, byFlag)
			if !hasValue && i+1 < len(words) && !strings.HasPrefix(words[i+1].Value(), "-") {
				i++
			}
			continue
		case hasValue:
		case o.kind == boolean:
			value = "true"
		case i+1 < len(words):
			i++
			value = words[i].Value()
		default:
			in.faults.Add(word.At, "--%s has no value", flag)
		}
		if g := env.expand(given{name: "--" + flag, at: word.At, value: value}); o.dropped != fromPod || g.from == nil {
			in.set(o, g)
		}
	}
}

// readTemplateFile follows the template's path through the pod's mounts to a ConfigMap.
func (in *input) readTemplateFile(found *installation) {
	file := found.settings["webhook-template-file"]
	if volume, mount := found.mountOf(file.value); volume != nil && volume.Get("configMap").Kind != yamltree.Null {
		configMap := volume.Get("configMap")
		key := path.Join(mount.Get("subPath").Value(), strings.TrimPrefix(path.Clean(file.value)+"/", path.Clean(mount.Get("mountPath").Value())+"/"))
		if i := slices.IndexFunc(configMap.Get("items").List(), func(item *yamltree.Node) bool { return item.Get("path").Value() == key }); i >= 0 {
			key = configMap.Get("items").List()[i].Get("key").Value()
		}
		found.settings[webhookTemplate] = in.fromConfigMap(given{name: file.name}, configMap.Get("name").Value(), key)
		return
	}
	delete(found.settings, webhookTemplate)
	found.note(notCarried, file.name, noTemplateFile)
}
