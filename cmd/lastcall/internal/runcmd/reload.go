package runcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/daemon"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
	"github.com/lastcall-dev/lastcall/pipelines"
)

// lookEvery is how often the files are read. A kubelet swaps a ConfigMap's by a link, which a watch on them would miss.
const lookEvery = 2 * time.Second

// reloadPatience is how long a reload waits for runs to finish. It outlasts a spot notice.
const reloadPatience = 3 * time.Minute

// busyPoll is how often it asks whether they have.
const busyPoll = 200 * time.Millisecond

var (
	errOutdated = errors.New("the files have changed since they were loaded")
	// errWaited calls for another load, since the checksum covers neither a ${file:} nor a plugin's program.
	errWaited = errors.New("the configuration has waited since it was loaded")
)

// reloader follows the configuration's files.
type reloader struct {
	app     *cli.App
	process *daemon.Daemon
	paths   []string
	options pipelines.Options
	// loaded is in use.
	loaded *cli.Loaded
}

// pluginsPart keeps readiness off until the plugins that the start did not wait for are known.
const pluginsPart = "plugins"

// completeStart checks the steps of those plugins, and puts their own traits and timeouts to use. It fails as the start would have.
func (r *reloader) completeStart(ctx context.Context) error {
	if r.loaded.Complete == nil {
		return nil
	}
	defer r.process.Telemetry.Clear(pluginsPart)
	complete := r.loaded.Complete(ctx)
	giveUp := time.Now().Add(reloadPatience)
	for r.process.Busy() && time.Now().Before(giveUp) && ctx.Err() == nil {
		timeutil.Sleep(ctx, busyPoll)
	}
	if ctx.Err() != nil {
		return nil //nolint:nilerr // the process is stopping
	}
	if err := logDiagnostics(r.app.Deps.Log, complete.Diagnostics); err != nil {
		return unusable(err)
	}
	r.loaded = complete
	return r.process.Reload(ctx, complete.Config)
}

// follow reloads at a signal, and once a change has stayed for two looks, so that a file is not read while it is being written.
func (r *reloader) follow(ctx context.Context, signals <-chan os.Signal) {
	var looks <-chan time.Time
	if len(r.paths) > 0 {
		looks = time.Tick(lookEvery)
	}
	last, tried := r.loaded.Checksum, r.loaded.Checksum
	// asked stays set until a reload has answered the signal.
	asked := false
	for {
		signalled := false
		select {
		case <-ctx.Done():
			return
		case <-signals:
			asked, signalled = true, true
		case <-looks:
		}
		now := pipelines.Checksum(r.paths)
		beingWritten := now != last && !signalled
		last = now
		if beingWritten {
			continue
		}
		edited := now != tried && now != r.loaded.Checksum
		tried = now
		r.process.Telemetry.SetConfig(r.loaded.Checksum, now)
		if !asked && !edited {
			continue
		}
		err := r.reload(ctx)
		if errors.Is(err, errOutdated) {
			r.app.Deps.Log.Info("the configuration's files have changed again, so the earlier edit is dropped")
			last, tried = "", ""
			continue
		}
		if err != nil && ctx.Err() == nil {
			r.app.Deps.Log.Error("the new configuration is refused, and the old one stays in use", "error", err)
		}
		asked = false
		r.process.Telemetry.SetConfig(r.loaded.Checksum, now)
	}
}

// reload puts to use what the files say once no run does more than wait, or its patience is over.
func (r *reloader) reload(ctx context.Context) error {
	giveUp := time.Now().Add(reloadPatience)
	for {
		if err := r.attempt(ctx, giveUp); !errors.Is(err, errWaited) {
			return err
		}
	}
}

// attempt loads before it waits, so that a fault is reported at once.
func (r *reloader) attempt(ctx context.Context, giveUp time.Time) error {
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
	if err := r.awaitRuns(ctx, spare, giveUp); err != nil {
		return err
	}
	if err := r.process.Reload(ctx, spare.Config); err != nil {
		return err
	}
	r.loaded, spare = spare, r.loaded
	r.app.Deps.Log.Info("reloaded the configuration", "checksum", r.loaded.Checksum, "pipelines", len(r.loaded.Pipelines))
	return nil
}

// awaitRuns returns nil only if spare can be put to use as it was loaded.
func (r *reloader) awaitRuns(ctx context.Context, spare *cli.Loaded, giveUp time.Time) error {
	var waited error
	for {
		if len(r.paths) > 0 && pipelines.Checksum(r.paths) != spare.Checksum {
			return errOutdated
		}
		if !r.process.Busy() || time.Now().After(giveUp) {
			return waited
		}
		if waited == nil {
			r.app.Deps.Log.Info("the new configuration waits for runs to finish", "atMost", time.Until(giveUp).Round(time.Second))
			waited = errWaited
		}
		if !timeutil.Sleep(ctx, busyPoll) {
			return context.Cause(ctx)
		}
	}
}
