package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// supervisor keeps one plugin running.
type supervisor struct {
	host   *Host
	spec   Spec
	log    *slog.Logger
	output *output
	// wanted cuts short the wait before a restart, for a step that needs the plugin now.
	wanted chan struct{}

	mu sync.Mutex
	// With neither current nor failure, a start is under way.
	current *instance
	failure error
	// sources are those of the last process that started.
	sources []describedSource
	changed chan struct{}
}

func newSupervisor(h *Host, spec Spec) *supervisor {
	log := h.log.With("plugin", spec.Name)
	return &supervisor{
		host: h, spec: spec, log: log, output: newOutput(log, spec.Redact),
		wanted: make(chan struct{}, 1), changed: make(chan struct{}),
	}
}

func (s *supervisor) run(ctx context.Context) {
	part, t := "plugin/"+s.spec.Name, s.host.timing
	defer s.host.health.Clear(part)
	defer s.set(nil, errClosed)

	for failures := 1; ctx.Err() == nil; failures++ {
		running, err := launch(ctx, s.spec, s.output, s.host.LookupService)
		if ctx.Err() != nil && err != nil {
			return
		}
		if err != nil {
			s.host.health.Set(part, fmt.Errorf("cannot start: %w", err))
			s.set(nil, err)
		} else {
			s.log.Info("plugin started", "pid", running.process.pid(), "actions", len(running.actions), "sources", len(running.sources), "tls", running.tls)
			s.host.health.Set(part, nil)
			s.set(running, nil)
			started := time.Now()
			err = running.watch(ctx, t)
			if errors.Is(err, errClosed) {
				running.stop(err)
				return
			}
			s.log.Warn("restarting the plugin", "reason", err)
			s.host.health.Set(part, fmt.Errorf("restarting: it %w", err))
			s.set(nil, nil)
			running.stop(err)
			if time.Since(started) > t.stable {
				failures = 1
			}
		}
		s.pause(ctx, timeutil.Backoff(failures, t.maxBackoff))
	}
}

// pause waits out a backoff. A waiting step ends it early, so that one action
// which crashes the plugin does not fail the others; the steps' own backoff then sets the pace.
func (s *supervisor) pause(ctx context.Context, backoff time.Duration) {
	select {
	case <-ctx.Done():
	case <-s.wanted:
	case <-time.After(backoff):
	}
}

func (s *supervisor) set(current *instance, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current, s.failure = current, failure; current != nil {
		s.sources = current.sources
	}
	if current != nil || failure != nil {
		select {
		case <-s.wanted:
		default:
		}
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// await returns the running process. It waits for a first start or a restart,
// but not for a plugin whose last start failed.
func (s *supervisor) await(ctx context.Context) (*instance, error) {
	for {
		s.mu.Lock()
		current, failure, changed := s.current, s.failure, s.changed
		if current == nil && failure == nil {
			timeutil.Wake(s.wanted)
		}
		s.mu.Unlock()

		switch {
		case failure != nil:
			return nil, engine.Permanent(fmt.Errorf("plugin %s cannot start: %w", s.spec.Name, failure))
		case current != nil && !current.process.ended():
			return current, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for plugin %s to start: %w", s.spec.Name, context.Cause(ctx))
		}
	}
}
