// Package host starts plugins, keeps them running, and presents their actions and
// sources to the engine as if they were compiled in.
//
// A plugin is trusted with what it is given, but not to work. Whatever it does,
// a call returns when its context ends, and costs bounded memory.
package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/servicedns"
)

// Spec declares a plugin.
type Spec struct {
	Name string
	// Command is the program and its arguments. No shell is involved.
	Command []string
	// Env is the plugin's whole environment, as NAME=VALUE.
	Env []string
	// ReadEnv, if set, replaces Env and is called at each start, so that secrets can rotate.
	ReadEnv func() ([]string, error)
	// Redact, if set, hides secrets in what the plugin prints.
	Redact func(string) string
	// SHA256, in hex, must be the digest of the program at each start, if it is set.
	SHA256 string
	// StartTimeout is 10 seconds if zero.
	StartTimeout time.Duration
}

// Health is told the state of each plugin, as the part "plugin/NAME".
type Health interface {
	Set(part string, err error)
	Clear(part string)
}

// timing can be changed so that tests of real processes need not wait.
type timing struct {
	// A plugin that misses pingMisses pings in a row is frozen.
	pingEvery, pingTimeout time.Duration
	// A cancelled call waits for its result for linger. After hung, the plugin is restarted.
	linger, hung time.Duration
	// Restarts back off up to maxBackoff, which a life of stable resets.
	maxBackoff, stable time.Duration
}

var defaultTiming = timing{
	pingEvery: 5 * time.Second, pingTimeout: 3 * time.Second,
	linger: 200 * time.Millisecond, hung: 5 * time.Second,
	maxBackoff: 30 * time.Second, stable: time.Minute,
}

const (
	pingMisses          = 3
	defaultStartTimeout = 10 * time.Second
	defaultStepTimeout  = 30 * time.Second
	validateTimeout     = 10 * time.Second
)

// Host runs plugins until it is closed.
type Host struct {
	// LookupService, if it is set before the first plugin is opened, lets those that use the SDK resolve Services.
	LookupService servicedns.Lookup

	log    *slog.Logger
	health *lateHealth
	// deps is what sources need; see [Host.Bind].
	deps   *deps.Deps
	timing timing

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu      sync.Mutex
	plugins map[string]*supervisor
}

var errClosed = errors.New("lastcall is stopping")

// New returns a host with no plugins. Either argument may be nil.
func New(log *slog.Logger, health Health) *Host {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	h := &Host{log: log, health: &lateHealth{to: health, parts: map[string]error{}}, timing: defaultTiming, plugins: map[string]*supervisor{}}
	h.ctx, h.stop = context.WithCancelCause(context.Background())
	return h
}

// Bind gives the host the rest of the process, before any source is opened. Health is reported there at once, and from then on.
func (h *Host) Bind(d *deps.Deps) {
	if h.deps != d {
		h.deps = d
	}
	if d.Health != nil {
		h.health.bind(d.Health)
	}
}

// Open starts a plugin, unless it has one of that name, and returns its actions, named without the plugin's
// prefix. The context bounds only the wait. If the plugin cannot start, the
// host keeps trying, and [Host.Late] reaches it once it is up.
func (h *Host) Open(ctx context.Context, spec Spec) ([]*engine.Action, error) {
	s, err := h.add(spec)
	if err != nil {
		return nil, err
	}
	running, err := s.await(ctx)
	if err != nil {
		return nil, err
	}
	actions := make([]*engine.Action, len(running.actions))
	for i, described := range running.actions {
		actions[i] = remote{host: h, plugin: spec.Name, action: described.Name}.bind(described)
	}
	return actions, nil
}

func (h *Host) add(spec Spec) (*supervisor, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return nil, errClosed
	}
	if s := h.plugins[spec.Name]; s != nil {
		return s, nil
	}
	s := newSupervisor(h, spec)
	h.plugins[spec.Name] = s
	h.running.Go(func() { s.run(h.ctx) })
	return s, nil
}

// Late stands in for an action of a plugin that [Host.Open] could not start.
// It accepts any settings, fails at once and permanently while the plugin is
// down, and works once the plugin is up.
//
// Nobody knows yet what the action does, so it counts as destructive, which
// keeps drills safe, and as having a plan and an undo.
func (h *Host) Late(plugin, action string) *engine.Action {
	unknown := engine.Field{Kind: engine.KindAny}
	late := remote{host: h, plugin: plugin, action: action}.bind(described{
		Action:  &engine.Action{Name: action, Summary: "An action of a plugin that has not started.", Config: unknown, Outputs: unknown},
		hasPlan: true, hasUndo: true,
	})
	late.Traits |= engine.Destructive
	late.Validate = func(context.Context, json.RawMessage) error { return nil }
	return late
}

// Close stops every plugin, by force if it takes over a second.
func (h *Host) Close() {
	h.mu.Lock()
	h.stop(errClosed)
	h.mu.Unlock()
	h.running.Wait()
}

func (h *Host) supervisor(plugin string) *supervisor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.plugins[plugin]
}

// await returns the plugin's process, waiting for a start that is under way.
func (h *Host) await(ctx context.Context, plugin string) (*instance, error) {
	s := h.supervisor(plugin)
	if s == nil {
		return nil, engine.Permanent(fmt.Errorf("plugin %s is not declared", plugin))
	}
	return s.await(ctx)
}
