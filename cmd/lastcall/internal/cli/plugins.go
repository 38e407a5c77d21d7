package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
	"github.com/lastcall-dev/lastcall/plugins/host"
)

// plugins runs those of one configuration, which may be loaded several times.
type plugins struct {
	app     *App
	forRole func(engine.Role) *App
	host    *host.Host

	mu sync.Mutex
	// declared has each load's declaration of each plugin. All must learn of a secret that rotates, to hide it.
	declared map[string][]pipelines.Plugin
}

// A plugin's source may be what tells the role, so plugins start before the rest of the process is made.
func newPlugins(a *App, forRole func(engine.Role) *App) *plugins {
	p := &plugins{app: a, forRole: forRole, host: host.New(a.Deps.Log, nil), declared: map[string][]pipelines.Plugin{}}
	p.host.LookupService = a.Deps.LookupService
	return p
}

// load calls a loader with options that start the plugins, and wait for them until the context ends.
func (p *plugins) load(waiting context.Context, options pipelines.Options, loader func(pipelines.Options) (*pipelines.Config, pipelines.Diagnostics)) *Loaded {
	l := &Loaded{plugins: p.host}
	options.Actions, options.Sources = p.app.Actions, p.app.Sources
	options.ForRole = func(role engine.Role) ([]*engine.Action, []*engine.SourceType) {
		app := p.forRole(role)
		p.host.Bind(app.Deps)
		return app.Actions, app.Sources
	}
	options.LatePlugin, options.LateSource = p.host.Late, p.host.LateSource
	options.PluginSources = func(plugin string) []*engine.SourceType { return p.host.Sources(waiting, plugin) }
	options.OpenPlugin = func(_ context.Context, plugin pipelines.Plugin) ([]*engine.Action, error) {
		actions, err := p.host.Open(waiting, p.declare(plugin))
		p.mu.Lock()
		defer p.mu.Unlock()
		l.Unstarted = errors.Join(l.Unstarted, err)
		return actions, err
	}
	l.Config, l.Diagnostics = loader(options)
	return l
}

func (p *plugins) declare(plugin pipelines.Plugin) host.Spec {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.declared[plugin.Name] = append(p.declared[plugin.Name], plugin)
	return host.Spec{
		Name: plugin.Name, Command: plugin.Command, SHA256: plugin.SHA256, StartTimeout: plugin.StartTimeout,
		ReadEnv: func() ([]string, error) { return p.readEnv(plugin.Name) },
		Redact:  func(text string) string { return p.redact(plugin.Name, text) },
	}
}

func (p *plugins) declarations(name string) []pipelines.Plugin {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.declared[name]
}

func (p *plugins) readEnv(plugin string) (list []string, err error) {
	var env map[string]string
	for _, declared := range p.declarations(plugin) {
		env, err = declared.ReadEnv()
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list, err
}

func (p *plugins) redact(plugin, text string) string {
	for _, declared := range p.declarations(plugin) {
		text = declared.Redact(text)
	}
	return text
}
