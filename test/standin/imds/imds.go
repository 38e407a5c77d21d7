// Package imds stands in for the EC2 instance metadata service.
package imds

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// The paths of the notices, under /latest/meta-data/.
const (
	SpotPath        = "spot/instance-action"
	RebalancePath   = "events/recommendations/rebalance"
	MaintenancePath = "events/maintenance/scheduled"
	LifecyclePath   = "autoscaling/target-lifecycle-state"
)

// TokenPath is where IMDSv2 tokens come from.
const TokenPath = "/latest/api/token"

const ttlHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"

// Server is the metadata service of one instance in us-east-1a. It requires IMDSv2.
type Server struct {
	wire.Faults

	mu      sync.Mutex
	items   map[string]string
	tokens  map[string]time.Time
	allowV1 bool
}

// New returns the service of an instance that has no notices.
func New(instanceID string) *Server {
	return &Server{tokens: map[string]time.Time{}, items: map[string]string{
		"instance-id": instanceID, "placement/region": "us-east-1", "placement/availability-zone": "us-east-1a",
		MaintenancePath: "[]",
	}}
}

// Set gives a path under /latest/meta-data/ a body. An empty one removes the path.
func (s *Server) Set(path, body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[path] = body
}

// Spot announces that the instance will terminate, stop or hibernate at a time.
func (s *Server) Spot(action string, at time.Time) {
	s.Set(SpotPath, fmt.Sprintf(`{"action": %q, "time": %q}`, action, at.UTC().Format(time.RFC3339)))
}

// Rebalance issues a rebalance recommendation.
func (s *Server) Rebalance(issued time.Time) {
	s.Set(RebalancePath, fmt.Sprintf(`{"noticeTime": %q}`, issued.UTC().Format(time.RFC3339)))
}

// Maintenance is a scheduled event. Its State is active, completed or canceled.
type Maintenance struct {
	ID, Code, State string
	NotBefore       time.Time
}

// Schedule replaces the scheduled events.
func (s *Server) Schedule(events ...Maintenance) {
	list := []map[string]string{}
	for _, e := range events {
		list = append(list, map[string]string{
			"EventId": e.ID, "Code": e.Code, "State": e.State, "Description": "scheduled " + e.Code,
			"NotBefore": e.NotBefore.UTC().Format("2 Jan 2006 15:04:05 GMT"),
		})
	}
	body, _ := json.Marshal(list) // Strings always encode.
	s.Set(MaintenancePath, string(body))
}

// ExpireTokens makes every token so far invalid.
func (s *Server) ExpireTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.tokens)
}

// AllowV1 lets requests without a token through.
func (s *Server) AllowV1() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.allowV1 = true
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.Intercept(w, r) {
		wire.Reply(s.answer(w.Header(), r))(w, r)
	}
}

func (s *Server) answer(header http.Header, r *http.Request) (int, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodPut && r.URL.Path == TokenPath {
		ttl, err := strconv.Atoi(r.Header.Get(ttlHeader))
		if r.Header.Get("X-Forwarded-For") != "" {
			return http.StatusForbidden, ""
		}
		if err != nil || ttl < 1 || ttl > 21600 {
			return http.StatusBadRequest, ""
		}
		token := rand.Text()
		s.tokens[token] = time.Now().Add(time.Duration(ttl) * time.Second)
		header.Set(ttlHeader, strconv.Itoa(ttl))
		return http.StatusOK, token
	}
	token := r.Header.Get("X-Aws-Ec2-Metadata-Token")
	if (token != "" || !s.allowV1) && !time.Now().Before(s.tokens[token]) {
		return http.StatusUnauthorized, ""
	}
	if body := s.items[strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")]; body != "" {
		return http.StatusOK, body
	}
	return http.StatusNotFound, ""
}
