// Package gce stands in for the Compute Engine metadata server and API.
package gce

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// Keys under /computeMetadata/v1/instance/.
const (
	PreemptedKey   = "preempted"
	MaintenanceKey = "maintenance-event"
	UpcomingKey    = "upcoming-maintenance"
	PolicyKey      = "scheduling/on-host-maintenance"
	TokenKey       = "service-accounts/default/token"
)

// AccessToken is what [Metadata] hands out and [Compute] accepts.
const AccessToken = "stand-in-access-token"

// Metadata is the metadata server of one VM.
type Metadata struct {
	wire.Faults
	project string

	mu      sync.Mutex
	values  map[string]string
	changed chan struct{}
}

// NewMetadata returns the server of a VM that has no notices.
func NewMetadata(project, zone, name string) *Metadata {
	return &Metadata{project: project, changed: make(chan struct{}), values: map[string]string{
		"id": "4520031799277581759", "name": name, "zone": "projects/123456789012/zones/" + zone,
		PreemptedKey: "FALSE", MaintenanceKey: "NONE", UpcomingKey: "NONE", PolicyKey: "TERMINATE",
		TokenKey: `{"access_token":"` + AccessToken + `","expires_in":3599,"token_type":"Bearer"}`,
	}}
}

// Set gives a key a value, and answers those who wait for it. An empty one removes the key.
func (m *Metadata) Set(key, value string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values[key] = value
	close(m.changed)
	m.changed = make(chan struct{})
}

// Preempt preempts the VM.
func (m *Metadata) Preempt() { m.Set(PreemptedKey, "TRUE") }

func (m *Metadata) get(key string) (value, etag string, changed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value = m.values[key]
	return value, fmt.Sprintf("%.8x", sha256.Sum256([]byte(value))), m.changed
}

func (m *Metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if m.Intercept(w, r) {
		return
	}
	w.Header().Set("Metadata-Flavor", "Google")
	switch {
	case r.Header.Get("Metadata-Flavor") != "Google":
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
	case r.URL.Path == "/computeMetadata/v1/project/project-id":
		wire.Reply(http.StatusOK, m.project)(w, r)
	default:
		value, etag := m.await(r, strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/instance/"))
		if value == "" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Etag", etag)
		wire.Reply(http.StatusOK, value)(w, r)
	}
}

// await returns a key's value, after any wait that the request asks for.
func (m *Metadata) await(r *http.Request, key string) (value, etag string) {
	query := r.URL.Query()
	value, etag, changed := m.get(key)
	last := etag
	if query.Has("last_etag") {
		last = query.Get("last_etag")
	}
	var timeout <-chan time.Time
	if seconds, err := strconv.Atoi(query.Get("timeout_sec")); err == nil {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for query.Get("wait_for_change") == "true" && value != "" && etag == last {
		select {
		case <-changed:
			value, etag, changed = m.get(key)
		case <-timeout:
			return value, etag
		case <-r.Context().Done():
			return value, etag
		}
	}
	return value, etag
}
