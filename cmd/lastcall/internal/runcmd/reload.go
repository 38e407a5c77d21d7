package runcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// lookEvery is how often the files are read. A kubelet swaps a ConfigMap's by a link, which a watch on them would miss.
const lookEvery = 2 * time.Second

// reloader follows the configuration's files.
type reloader struct {
	app     *cli.App
	process *daemon.Daemon
	paths   []string
	options pipelines.Options
	// loaded is in use.
	loaded *cli.Loaded
}

// follow reloads at a signal, and once a change has stayed for two looks, so that a file is not read while it is being written.
func (r *reloader) follow(ctx context.Context, signals <-chan os.Signal) {
	tried := r.loaded.Checksum
	var looks <-chan time.Time
	if len(r.paths) > 0 {
		looks = time.Tick(lookEvery)
	}
	for last, asked := tried, false; ; {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			asked = true
		case <-looks:
		}
		now := pipelines.Checksum(r.paths)
		if asked || now == last && now != tried && now != r.loaded.Checksum {
			r.process.Telemetry.SetConfig(r.loaded.Checksum, now)
			if err := r.reload(ctx); err != nil && ctx.Err() == nil {
				r.app.Deps.Log.Error("the new configuration is refused, and the old one stays in use", "error", err)
			}
		}
		if asked || now == last {
			tried = now
			r.process.Telemetry.SetConfig(r.loaded.Checksum, now)
		}
		last, asked = now, false
	}
}

func (r *reloader) reload(ctx context.Context) error {
	spare := r.app.LoadFor(ctx, r.paths, r.options, func(engine.Role) *cli.App { return r.app })
	defer func() {
		spare.Close()
		r.loaded.ReportHealth(r.app.Deps)
	}()
	// At a start, a plugin that fails is better than no handler. Here there is a handler that works.
	if err := cmp.Or(logDiagnostics(r.app.Deps.Log, spare.Diagnostics), spare.Unstarted); err != nil {
		return err
	}
	if spare.Role != r.loaded.Role {
		return fmt.Errorf("its sources are for the %s role, and this process has the %s role: a change of role needs a restart", spare.Role, r.loaded.Role)
	}
	if err := r.process.Reload(ctx, spare.Config); err != nil {
		return err
	}
	r.loaded, spare = spare, r.loaded
	r.app.Deps.Log.Info("reloaded the configuration", "checksum", r.loaded.Checksum, "pipelines", len(r.loaded.Pipelines))
	return nil
}
