package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// pluginPatience is how long a starting process waits for the plugins that it uses. One that is compiled needs a tenth of it.
const pluginPatience = 500 * time.Millisecond

// LoadAtStart is [App.LoadFor] for a process at which a notice may be waiting. It waits for no plugin
// that nothing uses, and only briefly for the others. The steps of one that is slow wait for it themselves.
func (a *App) LoadAtStart(ctx context.Context, paths []string, options pipelines.Options, forRole func(engine.Role) *App) *Loaded {
	// The files are read once, so that each load declares the same plugins.
	files, unreadable := pipelines.ReadFiles(paths)
	if unreadable != nil {
		return a.LoadFor(ctx, paths, options, forRole)
	}
	plugins := newPlugins(a, forRole)
	load := func(ctx, waiting context.Context) *Loaded {
		return plugins.load(waiting, options, func(options pipelines.Options) (*pipelines.Config, pipelines.Diagnostics) {
			return pipelines.Parse(ctx, files, options)
		})
	}
	complete := func(ctx context.Context) *Loaded { return load(ctx, ctx) }

	notWaiting, stopWaiting := context.WithCancelCause(ctx)
	stopWaiting(pipelines.ErrStarting)
	l := load(ctx, notWaiting)
	if l.Unstarted == nil || l.Config != nil && !usesPlugins(l.Config) {
		return l
	}

	brief, cancel := context.WithTimeoutCause(ctx, pluginPatience, pipelines.ErrStarting)
	defer cancel()
	switch l = load(brief, brief); {
	case !errors.Is(context.Cause(brief), pipelines.ErrStarting):
	case l.Config == nil:
		// It may be that only a plugin can tell the role.
		return complete(ctx)
	default:
		l.Complete = complete
	}
	return l
}

func usesPlugins(config *pipelines.Config) bool {
	return slices.ContainsFunc(config.Steps, func(step pipelines.StaticStep) bool { return strings.Contains(step.Action.Name, "/") }) ||
		slices.ContainsFunc(config.Sources, func(source pipelines.Source) bool { return strings.Contains(source.Type.Name, "/") })
}
