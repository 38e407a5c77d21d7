// Package metadatatest runs a metadata source against a stand-in, in virtual time.
package metadatatest

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// Confine points every metadata address at a closed loopback port, and clears the settings that would change a test.
func Confine(t testing.TB) {
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1")
	t.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	t.Setenv("LASTCALL_AZURE_METADATA_ENDPOINT", "http://127.0.0.1:1")
	t.Setenv("HOME", t.TempDir())
	for _, name := range []string{"AWS_EC2_METADATA_DISABLED", "AWS_EC2_METADATA_V1_DISABLED", "GOOGLE_APPLICATION_CREDENTIALS"} {
		t.Setenv(name, "")
	}
}

// Deps returns an agent's dependencies, whose metadata service is the handler, in memory.
func Deps(t testing.TB, service http.Handler) (*deps.Deps, *depstest.Seen) {
	Confine(t)
	d, seen := depstest.New(t, nil)
	d.Role, d.NodeName = engine.Agent, "worker"
	d.Metadata = metadata.NewClient(wire.Transport{Handler: service})
	return d, seen
}

// Rig is a source and what it has said.
type Rig struct {
	engine.Source
	*depstest.Seen
	t    *testing.T
	name string
	sink sink
}

// sink keeps the last report of each type, whatever its instance, and counts withdrawals.
type sink struct {
	depstest.Sink
	mu          sync.Mutex
	withdrawals int
}

func (s *sink) Report(source, _ string, eventType engine.EventType, live []engine.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before, _ := s.Live("", eventType); len(before) > 0 && len(live) == 0 {
		s.withdrawals++
	}
	s.Sink.Report(source, "", eventType, live)
}

// Open opens a source without running it.
func Open(t *testing.T, define func(*deps.Deps) *engine.SourceType, config string, service http.Handler) *Rig {
	t.Helper()
	d, seen := Deps(t, service)
	sourceType := define(d)
	source, err := sourceType.Open(json.RawMessage(config))
	if err != nil {
		t.Fatal(err)
	}
	return &Rig{Source: source, Seen: seen, t: t, name: sourceType.Name}
}

// Start runs a source until the test ends, and lets it make its first reads.
func Start(t *testing.T, define func(*deps.Deps) *engine.SourceType, config string, service http.Handler) *Rig {
	t.Helper()
	r := Open(t, define, config, service)
	depstest.Go(t, func(ctx context.Context) { r.Run(ctx, &r.sink) })
	synctest.Wait()
	return r
}

// Pass lets virtual time pass, and the source come to rest.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Live returns the last report of a type, and whether there was one.
func (r *Rig) Live(eventType engine.EventType) ([]engine.Event, bool) {
	return r.sink.Live("", eventType)
}

// Withdrawals counts the times that a type's events all went.
func (r *Rig) Withdrawals() int {
	r.sink.mu.Lock()
	defer r.sink.mu.Unlock()
	return r.sink.withdrawals
}

// Want checks the ID, effect and times in the last report of a type.
func (r *Rig) Want(eventType engine.EventType, want ...engine.Event) {
	r.t.Helper()
	got, reported := r.Live(eventType)
	if !reported {
		r.t.Fatalf("no report of %s", eventType)
	}
	rest := cmpopts.IgnoreFields(engine.Event{}, "Type", "Source", "Provider", "InstanceID", "Region", "Zone", "Group", "Description", "Attributes")
	if diff := cmp.Diff(want, got, rest, cmpopts.EquateEmpty()); diff != "" {
		r.t.Fatalf("%s (-want +got):\n%s", eventType, diff)
	}
}

// WantHealth checks that the source's fault mentions the text, or given none, that it is healthy.
func (r *Rig) WantHealth(text string) {
	r.t.Helper()
	err, set := r.Parts()["source/"+r.name]
	if !set {
		r.t.Fatal("the source has not said how it is")
	}
	WantError(r.t, err, text)
}

// WantError checks that an error mentions the text, or given none, that it is nil.
func WantError(t testing.TB, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want %q", err, text)
	}
}
