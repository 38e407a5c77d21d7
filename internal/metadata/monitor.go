package metadata

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

// ErrMalformed marks a reply that arrived but made no sense.
var ErrMalformed = errors.New("malformed reply")

// Malformed returns an [ErrMalformed] that shows the reply and what is wrong with it.
func Malformed(body []byte, cause error) error {
	return fmt.Errorf("%w %s: %w", ErrMalformed, Quote(body), cause)
}

// A path that has worked is broken once it has failed this often and this
// long, so that a hiccup does not flap readiness.
const (
	brokenAfterFailures = 3
	brokenAfter         = 5 * time.Second
)

// Health is told how a source is.
type Health interface {
	Set(part string, err error)
	Malformed(source string)
}

// Monitor turns the results of a source's reads into its health.
type Monitor struct {
	log    *slog.Logger
	health Health
	source string

	mu       sync.Mutex
	answered bool
	streaks  map[string]*streak
}

// streak is a path's run of failures.
type streak struct {
	since     time.Time
	failures  int
	malformed bool
	// broken keeps the first error past the limit, so that health changes once.
	broken error
}

// NewMonitor returns the monitor of the named source.
func NewMonitor(log *slog.Logger, health Health, source string) *Monitor {
	return &Monitor{log: log, health: health, source: source, streaks: map[string]*streak{}}
}

// Observe takes the result of one read. A read cut short by the end of ctx does not count.
func (m *Monitor) Observe(ctx context.Context, path string, err error) {
	if ctx.Err() != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.answered = true
		delete(m.streaks, path)
	} else {
		m.fail(path, err)
	}
	var fault error
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(m.streaks))) {
		if fault = m.streaks[path].broken; fault != nil {
			break
		}
	}
	m.health.Set("source/"+m.source, fault)
}

func (m *Monitor) fail(path string, err error) {
	s := m.streaks[path]
	if s == nil {
		s = &streak{since: time.Now()}
		m.streaks[path] = s
		m.log.Debug("a metadata read failed", "source", m.source, "error", err)
	}
	s.failures++
	if errors.Is(err, ErrMalformed) {
		m.health.Malformed(m.source)
		if !s.malformed {
			m.log.Warn("ignoring a malformed metadata reply", "source", m.source, "error", err)
		}
		s.malformed = true
	}
	lasting := s.failures >= brokenAfterFailures && time.Since(s.since) >= brokenAfter
	// A service that has never answered gets no benefit of the doubt.
	if s.broken == nil && (lasting || !m.answered) {
		s.broken = err
	}
}

// Poll reads at once and then at each interval, until ctx ends.
func (m *Monitor) Poll(ctx context.Context, path string, interval time.Duration, read func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		m.Observe(ctx, path, read(ctx))
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}
