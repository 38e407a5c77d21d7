// Package cli holds what lastcall's commands share, and the small commands.
// The larger ones have packages of their own below it.
package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/pipelines"
	"github.com/lastcall-dev/lastcall/plugins/host"
)

// App is what was compiled into the program.
type App struct {
	Version string
	// Deps is what the actions and sources were made with. A command fills in as much as it needs.
	Deps    *deps.Deps
	Actions []*engine.Action
	Sources []*engine.SourceType
	Resolve func(context.Context, engine.Event, *engine.Pipeline) (engine.Event, error)
}

// Loaded is a configuration whose plugins are running. Close it even if it has errors.
type Loaded struct {
	// Config is nil if the diagnostics hold an error.
	*pipelines.Config
	Diagnostics pipelines.Diagnostics
	plugins     *host.Host
}

// Close stops the plugins.
func (l *Loaded) Close() { l.plugins.Close() }

// Load reads a configuration against the built-ins, and starts its plugins.
// Of the options it sets the actions, the sources and the plugin callbacks.
// Plugins report to the Log and Health of Deps, where those are set.
func (a *App) Load(ctx context.Context, paths []string, options pipelines.Options) *Loaded {
	l := &Loaded{plugins: host.New(a.Deps.Log, a.Deps.Health)}
	options.Actions, options.Sources, options.LatePlugin = a.Actions, a.Sources, l.plugins.Late
	options.OpenPlugin = func(ctx context.Context, p pipelines.Plugin) ([]*engine.Action, error) {
		return l.plugins.Open(ctx, spec(p))
	}
	l.Config, l.Diagnostics = pipelines.Load(ctx, paths, options)
	return l
}

// LoadFunc is [App.Load], or something that stands for it.
type LoadFunc func(ctx context.Context, paths []string, options pipelines.Options) *Loaded

// NoPluginsFlag adds --no-plugins to a command, and returns a loader that heeds it.
func (a *App) NoPluginsFlag(cmd *cobra.Command) LoadFunc {
	none := cmd.Flags().Bool("no-plugins", false, "start no plugins, and leave their steps' settings unchecked")
	return func(ctx context.Context, paths []string, options pipelines.Options) *Loaded {
		if !*none {
			return a.Load(ctx, paths, options)
		}
		l := &Loaded{plugins: host.New(a.Deps.Log, a.Deps.Health)}
		options.Actions, options.Sources = a.Actions, a.Sources
		l.Config, l.Diagnostics = pipelines.Load(ctx, paths, options)
		return l
	}
}

func spec(p pipelines.Plugin) host.Spec {
	s := host.Spec{Name: p.Name, Command: p.Command, SHA256: p.SHA256, StartTimeout: p.StartTimeout, Redact: p.Redact}
	s.ReadEnv = func() (list []string, err error) {
		env, err := p.ReadEnv()
		for _, name := range slices.Sorted(maps.Keys(env)) {
			list = append(list, name+"="+env[name])
		}
		return list, err
	}
	return s
}

// Inspect loads a configuration away from where it runs, so that its secrets
// may be missing. It prints errors to w, and fails if there are any.
func (a *App) Inspect(ctx context.Context, paths []string, w io.Writer) (*Loaded, error) {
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

// Quiet gives Deps a log, a reporter and a health that go nowhere, for a
// command that asks actions and sources questions.
func (a *App) Quiet() {
	a.Deps.Log, a.Deps.Reporter, a.Deps.Health = slog.New(slog.DiscardHandler), deps.Discard{}, deps.Discard{}
	a.Deps.DryRun, a.Deps.LeaseFresh = true, func() bool { return true }
}
