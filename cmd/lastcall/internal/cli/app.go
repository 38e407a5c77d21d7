// Package cli holds what lastcall's commands share, and the small commands.
// The larger ones have packages of their own below it.
package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/pipelines"
	"github.com/lastcall-dev/lastcall/plugins/host"
)

// Builtins are the actions and sources that were compiled in.
type Builtins struct {
	Actions []*engine.Action
	Sources []*engine.SourceType
	Resolve func(context.Context, engine.Event, *engine.Pipeline) (engine.Event, error)
}

// App is the program: its built-ins, and what they were made with.
type App struct {
	Version string
	Wire    func(*deps.Deps) Builtins
	Deps    *deps.Deps
	Builtins
}

// With returns the app with built-ins that use these dependencies.
func (a App) With(d *deps.Deps) *App {
	a.Deps, a.Builtins = d, a.Wire(d)
	return &a
}

// Loaded is a configuration, with the plugins that were started for it. Close it even if it has errors.
type Loaded struct {
	// Config is nil if the diagnostics hold an error.
	*pipelines.Config
	Diagnostics pipelines.Diagnostics
	// Unstarted is why some plugins could not start.
	Unstarted error
	// Complete is set if a plugin was not waited for. It loads the same files again, and waits. The two share their plugins.
	Complete func(context.Context) *Loaded
	plugins  *host.Host
}

// ReportHealth tells the plugins' health again, which another configuration's plugins of the same names have overwritten.
func (l *Loaded) ReportHealth(d *deps.Deps) { l.plugins.Bind(d) }

// Close stops the plugins.
func (l *Loaded) Close() {
	if l.plugins != nil {
		l.plugins.Close()
	}
}

// Read reads a configuration against the built-ins, and starts no plugins of itself.
// Of the options it sets the actions and the sources.
func (a *App) Read(ctx context.Context, paths []string, options pipelines.Options) *Loaded {
	options.Actions, options.Sources = a.Actions, a.Sources
	config, diagnostics := pipelines.Load(ctx, paths, options)
	return &Loaded{Config: config, Diagnostics: diagnostics}
}

// Load is [App.Read] with the plugin callbacks set, so that it starts the configuration's plugins.
// Plugins report to the Log and Health of Deps, where those are set.
func (a *App) Load(ctx context.Context, paths []string, options pipelines.Options) *Loaded {
	return a.LoadFor(ctx, paths, options, func(engine.Role) *App { return a })
}

// LoadFor is [App.Load] with built-ins that are made once the role is known.
func (a *App) LoadFor(ctx context.Context, paths []string, options pipelines.Options, forRole func(engine.Role) *App) *Loaded {
	return newPlugins(a, forRole).load(ctx, options, func(options pipelines.Options) (*pipelines.Config, pipelines.Diagnostics) {
		return pipelines.Load(ctx, paths, options)
	})
}

// LoadFunc is [App.Load], or something that stands for it.
type LoadFunc func(ctx context.Context, paths []string, options pipelines.Options) *Loaded

// NoPluginsFlag adds --no-plugins to a command, and returns a loader that heeds it.
func (a *App) NoPluginsFlag(cmd *cobra.Command) LoadFunc {
	none := cmd.Flags().Bool("no-plugins", false, "start no plugins, and leave their steps' settings unchecked")
	return func(ctx context.Context, paths []string, options pipelines.Options) *Loaded {
		if *none {
			return a.Read(ctx, paths, options)
		}
		return a.Load(ctx, paths, options)
	}
}

// inspect loads a configuration away from where it runs, so that its secrets
// may be missing. It prints errors to w, and fails if there are any.
func (a *App) inspect(ctx context.Context, paths []string, w io.Writer) (*Loaded, error) {
	l := a.Load(ctx, paths, pipelines.Options{Validating: true})
	if err := l.Diagnostics.Err(); err != nil {
		l.Close()
		fmt.Fprintln(w, err)
		return nil, ErrReported
	}
	return l, nil
}

// Source returns the built-in source of this name, or nil.
func (a *App) Source(name string) *engine.SourceType {
	if i := slices.IndexFunc(a.Sources, func(s *engine.SourceType) bool { return s.Name == name }); i >= 0 {
		return a.Sources[i]
	}
	return nil
}

// CloudSource returns the agent's source for a provider, or nil.
func (a *App) CloudSource(provider string) *engine.SourceType {
	if i := slices.IndexFunc(a.Sources, func(s *engine.SourceType) bool {
		return s.Role == engine.Agent && s.Provider == provider && provider != ""
	}); i >= 0 {
		return a.Sources[i]
	}
	return nil
}
