package history

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// methods answers each request with an empty object, and notes its method.
type methods struct {
	mu   sync.Mutex
	seen []string
}

func (m *methods) RoundTrip(r *http.Request) (*http.Response, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen = append(m.seen, r.Method)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader("{}"))}, nil
}

func (m *methods) take() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.seen
	m.seen = nil
	return seen
}

// In a storm, every agent's list would be ahead of its evictions.
func TestAgentListsTheHistoryOnlyAfterItsRunHasFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &methods{}
		client, err := kube.New(&rest.Config{Host: "http://127.0.0.1:1", Transport: server})
		if err != nil {
			t.Fatal(err)
		}
		w := NewWriter(client, slog.New(slog.DiscardHandler), engine.Agent, Bounds{Limit: 10, Age: time.Hour}, func() bool { return true })
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go w.Run(ctx)
		requestsAfter := func(kind engine.ReportKind, progress engine.Progress) []string {
			w.Observe(engine.Report{Kind: kind, Scope: engine.Scope{Node: engine.Node{Name: "a"}}, Record: &engine.RunRecord{ID: "run", Progress: progress}})
			time.Sleep(time.Minute)
			return server.take()
		}

		started := time.Now()
		if got := requestsAfter(engine.RunStarted, engine.Progress{Started: started}); !slices.Equal(got, []string{"PATCH"}) {
			t.Errorf("while it runs: %q, want only a write", got)
		}
		if got := requestsAfter(engine.RunFinished, engine.Progress{Started: started, Finished: time.Now()}); !slices.Equal(got, []string{"PATCH", "GET"}) {
			t.Errorf("once it has finished: %q, want a write and a list", got)
		}
	})
}
