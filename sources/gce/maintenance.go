package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	upcomingKey = "upcoming-maintenance"
	none        = "NONE"

	migrateNotice = time.Minute
	longestNotice = time.Hour
)

// maintenance makes one event of two keys: upcoming-maintenance tells of work
// days ahead, and maintenance-event of the same work once it is imminent.
type maintenance struct {
	report func(engine.EventType, []engine.Event)
	// policy reads what the VM does on host maintenance: MIGRATE or TERMINATE.
	policy func(context.Context) (string, error)
	// notice is what a termination gives where no window is announced.
	notice time.Duration
	// upcomingRead is closed once that key has been read.
	upcomingRead chan struct{}

	mu                 sync.Mutex
	imminent, upcoming reading
}

type reading struct {
	known bool
	live  []engine.Event
}

func (m *maintenance) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	knew := m.upcoming.known
	if change(); m.upcoming.known && !knew {
		close(m.upcomingRead)
	}
	switch {
	case m.imminent.live != nil:
		m.report(engine.ScheduledMaintenance, m.imminent.live)
	// An empty report withdraws, so it needs the word of both keys.
	case m.upcoming.live != nil, m.imminent.known && m.upcoming.known:
		m.report(engine.ScheduledMaintenance, m.upcoming.live)
	}
}

func (m *maintenance) noImminent() { m.update(func() { m.imminent.known = true }) }

func (m *maintenance) noUpcoming() { m.update(func() { m.upcoming.known = true }) }

func (m *maintenance) takeImminent(ctx context.Context, body []byte) error {
	word := value(body)
	event := engine.Event{Attributes: map[string]string{"maintenanceEvent": word}}
	switch word {
	case none:
		m.update(func() { m.imminent = reading{known: true} })
		return nil
	case "MIGRATE_ON_HOST_MAINTENANCE":
		event.Effect, event.Deadline = engine.EffectMigrate, time.Now().Add(migrateNotice)
		event.Description = "Compute Engine is about to move this VM to another host"
	case "TERMINATE_ON_HOST_MAINTENANCE":
		event.Effect, event.Deadline = engine.EffectTerminate, m.terminationTime(ctx)
		event.Description = "Compute Engine is about to stop this VM for host maintenance"
	default:
		return metadata.Malformed(body, errors.New("expected NONE or a kind of host maintenance"))
	}
	m.update(func() {
		if m.imminent.live == nil || m.imminent.live[0].Effect != event.Effect {
			m.imminent = reading{known: true, live: []engine.Event{event}}
		}
	})
	return nil
}

// terminationTime is the start of the announced window, within the shortest and the longest notice.
func (m *maintenance) terminationTime(ctx context.Context) time.Time {
	now := time.Now()
	// A deadline can only be brought forward, so a process that has just started waits to hear of the window.
	select {
	case <-m.upcomingRead:
	case <-time.After(callTimeout):
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.upcoming.live == nil {
		return now.Add(m.notice)
	}
	return timeutil.Later(timeutil.Earlier(m.upcoming.live[0].Deadline, now.Add(longestNotice)), now.Add(min(m.notice, migrateNotice)))
}

func (m *maintenance) takeUpcoming(ctx context.Context, body []byte) error {
	live, err := parseUpcoming(body)
	if err != nil {
		return metadata.Malformed(body, err)
	}
	if live != nil {
		// The notice does not say whether the VM survives. If the server will not either, assume not.
		policy, err := m.policy(ctx)
		if err != nil && !notOffered(err) {
			return fmt.Errorf("reading the VM's maintenance policy: %w", err)
		}
		if policy == "MIGRATE" {
			live[0].Effect = engine.EffectMigrate
		}
	}
	m.update(func() {
		// A notice without an id can only be brought forward, so a postponed one is withdrawn and given anew.
		if was := m.upcoming.live; m.imminent.live == nil && was != nil && live != nil && live[0].Deadline.After(was[0].Deadline) {
			m.report(engine.ScheduledMaintenance, nil)
		}
		m.upcoming = reading{known: true, live: live}
	})
	return nil
}

// upcomingFields maps each spelling, in small letters and without underscores, to its attribute.
var upcomingFields = map[string]string{
	"type": "maintenanceType", "maintenancetype": "maintenanceType",
	"maintenancestatus": "maintenanceStatus", "canreschedule": "canReschedule",
	"windowstarttime": "windowStartTime", "windowendtime": "windowEndTime", "latestwindowstarttime": "latestWindowStartTime",
}

func parseUpcoming(body []byte) ([]engine.Event, error) {
	if word := value(body); word == none || word == "{}" {
		return nil, nil
	}
	var fields map[string]any
	if err := json.Unmarshal(body, &fields); err != nil {
		return nil, err
	}
	attributes := map[string]string{}
	for key, field := range fields {
		attribute, known := upcomingFields[strings.ToLower(strings.ReplaceAll(key, "_", ""))]
		if !known {
			continue
		}
		switch field := field.(type) {
		case string:
			attributes[attribute] = field
		case bool:
			attributes[attribute] = strconv.FormatBool(field)
		}
	}
	start, err := time.Parse(time.RFC3339, attributes["windowStartTime"])
	if err != nil || !metadata.Plausible(start) {
		return nil, errors.New("it has no windowStartTime in RFC 3339")
	}
	return []engine.Event{{
		Effect: engine.EffectTerminate, Deadline: start.UTC(), Attributes: attributes,
		Description: "Compute Engine has planned maintenance on this VM's host",
	}}, nil
}
