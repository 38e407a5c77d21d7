// Package azure stands in for the Azure Instance Metadata Service and its Scheduled Events.
package azure

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// The paths that the service answers.
const (
	EventsPath  = "/metadata/scheduledevents"
	ComputePath = "/metadata/instance/compute"
)

// Event is a scheduled event. Its Type is Freeze, Reboot, Redeploy, Preempt or Terminate.
type Event struct {
	ID, Type  string
	Resources []string
	NotBefore time.Time
	Started   bool
}

// Server is the metadata service of one VM in zone 1 of eastus.
type Server struct {
	wire.Faults
	name string

	mu          sync.Mutex
	incarnation int
	events      []Event
	approved    []string
}

// New returns the service of a VM that has no events. A name like SET_3 is a scale set's.
func New(name string) *Server { return &Server{name: name, incarnation: 1} }

// Schedule replaces the events.
func (s *Server) Schedule(events ...Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = slices.Clone(events)
	s.incarnation++
}

// Approved returns the id in each approval so far.
func (s *Server) Approved() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.approved)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.Intercept(w, r) {
		return
	}
	switch {
	case r.Header.Get("Metadata") != "true" || !r.URL.Query().Has("api-version"):
		http.Error(w, `{"error":"Bad request."}`, http.StatusBadRequest)
	case r.URL.Path == ComputePath:
		set := s.name[:max(strings.LastIndex(s.name, "_"), 0)]
		_ = json.NewEncoder(w).Encode(map[string]string{"name": s.name, "location": "eastus", "zone": "1", "vmScaleSetName": set})
	case r.URL.Path != EventsPath:
		http.NotFound(w, r)
	case r.Method == http.MethodPost:
		s.approve(w, r)
	default:
		s.list(w)
	}
}

func (s *Server) list(w http.ResponseWriter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := []map[string]any{}
	for _, e := range s.events {
		status, notBefore := "Scheduled", e.NotBefore.UTC().Format(http.TimeFormat)
		if e.Started {
			status = "Started"
		}
		if e.Started || e.NotBefore.IsZero() {
			notBefore = ""
		}
		events = append(events, map[string]any{
			"EventId": e.ID, "EventType": e.Type, "ResourceType": "VirtualMachine", "Resources": e.Resources,
			"EventStatus": status, "NotBefore": notBefore, "Description": "", "EventSource": "Platform", "DurationInSeconds": -1,
		})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"DocumentIncarnation": s.incarnation, "Events": events})
}

func (s *Server) approve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		StartRequests []struct {
			ID string `json:"EventId"`
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.StartRequests) == 0 {
		http.Error(w, `{"error":"Bad request."}`, http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, start := range request.StartRequests {
		s.approved = append(s.approved, start.ID)
		for i := range s.events {
			if s.events[i].ID == start.ID {
				s.events[i].Started = true
				s.incarnation++
			}
		}
	}
}
