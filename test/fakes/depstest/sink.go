package depstest

import (
	"slices"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// Sink is an [engine.Sink] that keeps what it is told. Its zero value is ready.
type Sink struct {
	// Recorded, if set, is what Notify, Withdraw and Back return. Otherwise they are recorded at once.
	Recorded chan struct{}

	mu    sync.Mutex
	calls []SinkCall
	live  map[string][]engine.Event
}

// SinkCall is one call other than Report. For Gone and Back the event has only
// the instance, and Back's time as its notice time.
type SinkCall struct {
	Method string
	Event  engine.Event
}

// Calls returns the calls so far.
func (s *Sink) Calls() []SinkCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// Live returns the last report for an instance and type, and whether there was one.
func (s *Sink) Live(instance string, eventType engine.EventType) ([]engine.Event, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	events, reported := s.live[instance+" "+string(eventType)]
	return events, reported
}

func (s *Sink) add(method string, event engine.Event) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, SinkCall{method, event})
	if s.Recorded != nil {
		return s.Recorded
	}
	done := make(chan struct{})
	close(done)
	return done
}

// Notify implements [engine.Sink].
func (s *Sink) Notify(event engine.Event) <-chan struct{} { return s.add("Notify", event) }

// Withdraw implements [engine.Sink].
func (s *Sink) Withdraw(event engine.Event) <-chan struct{} { return s.add("Withdraw", event) }

// Gone implements [engine.Sink].
func (s *Sink) Gone(instance string) { s.add("Gone", engine.Event{InstanceID: instance}) }

// Back implements [engine.Sink].
func (s *Sink) Back(instance string, at time.Time) <-chan struct{} {
	return s.add("Back", engine.Event{InstanceID: instance, NoticeTime: at})
}

// Report implements [engine.Sink].
func (s *Sink) Report(_, instance string, eventType engine.EventType, live []engine.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil {
		s.live = map[string][]engine.Event{}
	}
	s.live[instance+" "+string(eventType)] = slices.Clone(live)
}
