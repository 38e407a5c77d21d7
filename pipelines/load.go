package pipelines

import (
	"context"
	"os"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// Load reads files and folders, in the order given and a folder's files by
// name, and reports every fault that it finds. The Config is nil if any is an
// error. A configuration with no pipelines gets the [Defaults] for its sources.
func Load(ctx context.Context, paths []string, options Options) (*Config, Diagnostics) {
	l := newLoader(options)
	return l.load(ctx, l.read(paths))
}

// Parse is [Load] for files that are already in memory.
func Parse(ctx context.Context, files []File, options Options) (*Config, Diagnostics) {
	return newLoader(options).load(ctx, files)
}

// loader holds the state of one load.
type loader struct {
	report
	options Options
	config  Config
	// incomplete is set once some of the configuration could not be read. What
	// seems to be missing may be there, so nothing is said of it.
	incomplete bool
	// empty has the files that hold nothing.
	empty []position

	// The sections of all files, merged.
	sources, eventTypes, plugins, groups []entry
	pipelines                            []*node
	defaults                             entry
	addDefaults                          bool
	// maxUnavailableAt is where maxUnavailableNodes is set, if it is.
	maxUnavailableAt *position

	// provided has the variables and the folders of files that the chart gives the pod.
	provided []string

	actions map[string]*engine.Action
	// roleUnknown is set if only a plugin that is not running could tell the role.
	roleUnknown bool
	// unopened has the plugins whose actions are not known.
	unopened map[string]bool
	expanded map[string]*stepGroup
}

func newLoader(options Options) *loader {
	if options.LookupEnv == nil {
		options.LookupEnv = os.LookupEnv
	}
	return &loader{
		config:   Config{MaxUnavailableNodes: fileKeys.Member(maxUnavailableKey).Default},
		defaults: entry{Key: &node{}}, report: report{secrets: secrets{}}, options: options,
		actions: map[string]*engine.Action{}, unopened: map[string]bool{}, expanded: map[string]*stepGroup{},
	}
}

func (l *loader) load(ctx context.Context, files []File) (*Config, Diagnostics) {
	l.merge(files)
	l.config.Checksum = checksumOf(files)
	// Nothing but empty files is more likely a failed copy than a wish for the defaults.
	for _, at := range l.empty {
		if len(l.empty) < len(files) {
			l.warnf(at, "the file holds no configuration")
		} else {
			l.errorf(at, `the file holds no configuration; for the defaults alone, write "version: 1"`)
		}
	}
	l.incomplete = l.incomplete || l.errors > 0 && len(l.pipelines) == 0
	l.loadEventTypes()
	l.loadPlugins(ctx)
	l.loadSources(ctx)
	l.loadActions()
	var own []*pipeline
	for _, n := range l.pipelines {
		if p := l.pipeline(ctx, n, false); p != nil {
			own = append(own, p)
		}
	}
	all := own
	if l.addDefaults = l.addDefaults || len(l.pipelines) == 0; l.addDefaults && l.errors == 0 {
		all = append(all, l.defaultPipelines(ctx, own)...)
	} else if !l.addDefaults && l.defaults.Value != nil && !l.incomplete {
		l.errorf(l.defaults.Key.At, "defaults has no effect, as your pipelines replace the default ones: add defaultPipelines: true")
	}
	for _, p := range all {
		l.config.Pipelines = append(l.config.Pipelines, p.Pipeline)
	}
	// The defaults may be what includes a group.
	l.incomplete = l.incomplete || l.addDefaults && len(all) == len(own) && l.errors > 0
	l.checkUnusedGroups(ctx)
	l.checkTogether(all)
	l.lint(own)
	if l.errors > 0 {
		return nil, l.diagnostics()
	}
	// A copy, so that the loader and its syntax trees can be collected.
	return new(l.config), l.diagnostics()
}

func (l *loader) loadActions() {
	// A process must not be made for a role that is only a guess.
	if l.options.ForRole != nil && (!l.roleUnknown || l.errors == 0) {
		l.options.Actions, l.options.Sources = l.options.ForRole(l.config.Role)
		for i, s := range l.config.Sources {
			if t := l.sourceType(s.Type.Name); t != nil {
				l.config.Sources[i].Type = t
			}
		}
	}
	for _, action := range l.options.Actions {
		l.actions[action.Name] = action
	}
}

// merge adds each document's sections to those of the ones before.
func (l *loader) merge(files []File) {
	var documents []*node
	for _, file := range files {
		documents = append(documents, l.parse(file)...)
	}
	if l.options.Chart != "" {
		documents = []*node{l.fromValues(mergeValues(documents))}
	}
	for _, document := range documents {
		if yamltree.Find(document.Entries, "apiVersion") != nil && yamltree.Find(document.Entries, "kind") != nil {
			l.errorf(document.At, "this is a Kubernetes manifest, not a lastcall configuration; for a ConfigMap, give the file that its data holds")
			l.incomplete = true
			continue
		}
		if isValues(document) {
			l.errorf(document.At, "these are values for the Helm chart, not a configuration; only lastcall validate and lastcall test read them")
			l.incomplete = true
			continue
		}
		document.DropEntries(func(key string) bool { return strings.HasPrefix(key, "x-") })
		top := l.object(document, fileKeys, "a configuration")
		if version, ok := top.integer("version"); ok && version != 1 {
			l.errorf(top.at("version"), "version %d is not one that this lastcall reads: write version: 1", version)
		}
		l.sources = l.mergeNamed(l.sources, top.get("sources"), "source", "imds: {}")
		l.eventTypes = l.mergeNamed(l.eventTypes, top.get("eventTypes"), "event type", "gpu-fault: {effect: reboot}")
		l.plugins = l.mergeNamed(l.plugins, top.get("plugins"), "plugin", "NAME: {command: [PATH]}")
		l.groups = l.mergeNamed(l.groups, top.get("stepGroups"), "step group", "NAME: [STEPS]")
		if l.addDefaults = top.boolean("defaultPipelines") || l.addDefaults; top.get("defaults") != nil {
			if l.defaults.Value != nil {
				l.errorf(top.keyAt("defaults"), "defaults is already set at %s", l.defaults.Key.At)
			}
			l.defaults = top.entries["defaults"]
		}
		l.mergeMaxUnavailable(top)
		l.pipelines = append(l.pipelines, top.get("pipelines").List()...)
	}
}

func (l *loader) mergeNamed(all []entry, section *node, what, example string) []entry {
	if section == nil {
		return all
	}
	if section.Kind != yamltree.Mapping {
		l.errorf(section.At, "expected a key for each %s, as in %q, but found %s", what, example, section.Kind)
		l.incomplete = true
	}
	earlier := all
	for _, e := range section.Entries {
		if first := yamltree.Find(earlier, e.Key.Text); first != nil {
			l.errorf(e.Key.At, "the %s %q is already defined at %s", what, e.Key.Text, first.Key.At)
		} else {
			all = append(all, e)
		}
	}
	return all
}
