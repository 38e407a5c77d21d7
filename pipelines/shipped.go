package pipelines

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

//go:embed defaults/*.yaml examples/*.yaml
var shipped embed.FS

// Shipped holds the pipelines that come with lastcall. Each file in defaults/
// has one pipeline and nothing else; each in examples/ is a whole configuration.
func Shipped() fs.FS { return shipped }

// Defaults returns the shipped files that handle the events of these sources, in the order of the event types.
func Defaults(sources []Source) []File {
	controller := slices.ContainsFunc(sources, func(s Source) bool { return s.Type.Role == engine.Controller })
	byEvent := map[engine.EventType]File{}
	names, _ := fs.Glob(shipped, "defaults/*.yaml") // the pattern is valid
	for _, name := range names {
		if !strings.HasSuffix(name, "-controller.yaml") {
			file, p := shippedPipeline(name, controller)
			byEvent[engine.EventType(p.Get("events").List()[0].Text)] = file
		}
	}
	var files []File
	for _, event := range engine.EventTypes() {
		// Only its group's tag shows that an instance with no Node yet is ours.
		if file, ok := byEvent[event]; ok && emitted(sources, event) && (!event.Properties().Launch || slices.ContainsFunc(sources, hasGroupTag)) {
			files = append(files, file)
		}
	}
	return files
}

// shippedPipeline returns a file and its first pipeline. A controller gets NAME-controller.yaml where there is one.
func shippedPipeline(name string, controller bool) (File, *node) {
	if own := strings.TrimSuffix(name, ".yaml") + "-controller.yaml"; controller {
		if _, err := fs.Stat(shipped, own); err == nil {
			name = own
		}
	}
	data, _ := shipped.ReadFile(name) // embedded, so it is there
	return File{name, data}, trusted(name, string(data)).Get("pipelines").List()[0]
}

// trusted parses YAML of our own.
func trusted(name, text string) *node {
	documents, _, _ := yamltree.Parse(name, []byte(text))
	return documents[0]
}

func hasGroupTag(s Source) bool {
	var settings struct{ GroupTag string }
	return json.Unmarshal(s.Settings, &settings) == nil && settings.GroupTag != ""
}

// defaultPipelines compiles those that go after the configuration's own, as its defaults key changes them.
func (l *loader) defaultPipelines(ctx context.Context, own []*pipeline) (all []*pipeline) {
	var with struct {
		DrainOnRebalance, DeregisterLoadBalancers bool
		Finally                                   string
		Skip                                      []string
	}
	s := l.settings(l.defaults.Value, l.defaults.Key.At, fileKeys.Member("defaults"), "defaults", nil)
	_ = json.Unmarshal(s.normalize(), &with) // its faults are reported
	var names []string
	files, _ := fs.Glob(shipped, "defaults/*.yaml") // the pattern is valid
	for _, file := range files {
		_, n := shippedPipeline(file, false)
		names = append(names, n.Get("name").Text)
	}
	for i, name := range with.Skip {
		if !slices.Contains(names, name) {
			s.report(engine.Invalid(fmt.Sprint("skip.", i), "no default pipeline is named %q%s", name, humanize.Hint(name, slices.Compact(names))))
		}
	}
	for _, file := range Defaults(l.possibleSources()) {
		_, n := shippedPipeline(file.Name, false)
		name, event := n.Get("name").Text, engine.EventType(n.Get("events").List()[0].Text)
		if slices.Contains(with.Skip, name) || slices.ContainsFunc(own, func(p *pipeline) bool {
			return p.Name == name || slices.Contains(p.Events, event) && p.If == nil && p.NodeSelector == nil
		}) {
			continue
		}
		if with.DrainOnRebalance && event == engine.RebalanceRecommendation {
			_, n = shippedPipeline("examples/rebalance-drain.yaml", l.config.Role == engine.Controller)
		}
		steps := n.Get("steps")
		if i := slices.IndexFunc(steps.Items, func(step *node) bool { return step.Get("uses").Text == "drain" }); i >= 0 && with.DeregisterLoadBalancers {
			step := "{uses: elb.deregister, continueOnError: true}"
			if event == engine.SpotInterruption || event == engine.InstanceStateChange {
				// These machines do not last until their connections have drained.
				step = "{uses: elb.deregister, continueOnError: true, with: {wait: false}, timeout: 10s}"
			}
			steps.Items = slices.Insert(steps.Items, i, trusted(file.Name, step))
		}
		if with.Finally != "" && !event.Properties().Launch {
			finally := trusted(file.Name, "finally: {include: group}")
			*finally.Get("finally").Get("include") = *l.defaults.Value.Get("finally")
			n.Entries = append(n.Entries, finally.Entries...)
		}
		all = append(all, l.pipeline(ctx, n, true))
	}
	return all
}
