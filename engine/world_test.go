package engine_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

// tester is what a world needs of a plain test or a property test.
type tester interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// world is an in-memory cluster with the Node "a" (instance "i-a"), the
// processes that handle it, and a journal of what they did.
type world struct {
	tester
	*kubetest.Cluster
	began     time.Time
	processes []*process
	// patch, if set before any process starts, makes their writes for them.
	patch func(*process, *http.Request) (*http.Response, error)

	mu      sync.Mutex
	visits  []*visit
	reports []engine.Report
	spans   []sdktrace.ReadOnlySpan
	log     bytes.Buffer
}

func newWorld(t tester) *world {
	w := &world{tester: t, Cluster: kubetest.New(), began: time.Now()}
	w.AddNode("a")
	return w
}

// simulate runs a story in virtual time. A goroutine that outlives it fails the test.
func simulate(t *testing.T, story func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		defer func() {
			w.close()
			if t.Failed() {
				t.Log(w.logged())
			}
		}()
		story(w)
	})
}

func (w *world) close() {
	for _, p := range w.processes {
		p.stop()
	}
}

// pass lets time go by, and everything that was due in it happen.
func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// at is a time in the story.
func (w *world) at(d time.Duration) time.Time { return w.began.Add(d).UTC() }

func (w *world) since(t time.Time) time.Duration { return t.Sub(w.began).Round(time.Millisecond) }

func (w *world) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("impossible state")) {
		panic("a run made a transition that its state does not allow: " + string(line))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) count(kind engine.ReportKind) int { return len(w.reported(kind)) }

func (w *world) reported(kind engine.ReportKind) []engine.Report {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.reports), func(r engine.Report) bool { return r.Kind != kind })
}

func (w *world) record(node string) engine.Record {
	w.Helper()
	stored, err := record.Read(w.Node(node))
	if err != nil {
		w.Fatalf("%v", err)
	}
	return stored
}

// runs gives each recorded run of a Node as "STATE OUTCOME", with " ended" if its event has.
func (w *world) runs(node string) (runs []string) {
	w.Helper()
	for _, run := range w.record(node).Runs {
		text := string(run.Progress.State) + " " + string(run.Progress.Outcome)
		if !run.Live() {
			text += " ended"
		}
		runs = append(runs, text)
	}
	return runs
}

func (w *world) wantRuns(want ...string) {
	w.Helper()
	w.equal("the runs of node a", w.runs("a"), want)
}

func (w *world) wantCordon(want bool) {
	w.Helper()
	w.equal("the cordon of node a", w.Node("a").Spec.Unschedulable, want)
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.Fatalf("at %s, %s (-want +got):\n%s", w.since(time.Now()), what, diff)
	}
}

func (w *world) contains(what, text, want string) {
	w.Helper()
	if !strings.Contains(text, want) {
		w.Errorf("%s lacks %q: %s", what, want, text)
	}
}

// lose deletes a Node as Kubernetes does that of a machine which has gone: once it is not Ready.
func (w *world) lose(node string) {
	w.SetCondition(node, corev1.NodeReady, corev1.ConditionUnknown)
	w.pass(0)
	w.Remove(w.Node(node))
}

// amend changes a Node's record as the operator's commands do.
func (w *world) amend(node string, change func(*engine.Record)) {
	w.Helper()
	store := record.NewStore(w.Client(), kube.NewNodeCache(w.Client(), node), slog.New(slog.DiscardHandler))
	err := store.Amend(context.Background(), node, func(_ *corev1.Node, r *engine.Record) error {
		change(r)
		return nil
	})
	if err != nil {
		w.Fatalf("%v", err)
	}
}

// process is an agent on the Node "a", or a controller.
type process struct {
	*engine.Engine
	world  *world
	role   engine.Role
	store  *record.Store
	cancel context.CancelFunc
	done   sync.WaitGroup
	// A dead process leaves no mark on the world. One that is cut off only cannot reach the API.
	dead, cutOff atomic.Bool
}

type processKey struct{}

var errUnreachable = errors.New("connection refused")

func (w *world) agent(pipelines ...*engine.Pipeline) *process {
	return w.start(engine.Options{Role: engine.Agent, Pipelines: pipelines})
}

func (w *world) controller(pipelines ...*engine.Pipeline) *process {
	return w.start(engine.Options{Role: engine.Controller, Pipelines: pipelines})
}

func (w *world) start(options engine.Options) *process {
	p := &process{world: w, role: options.Role}
	config := w.Config()
	config.Transport = p
	client, err := kube.New(config)
	if err != nil {
		w.Fatalf("%v", err)
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.WithValue(context.Background(), processKey{}, p))
	nodes := kube.NewNodeCache(client, map[engine.Role]string{engine.Agent: "a"}[p.role])
	options.Log = slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug})).With("role", p.role)
	p.store = record.NewStore(client, nodes, options.Log)
	p.done.Go(func() { nodes.Run(ctx, nil) })
	if p.role == engine.Controller {
		<-nodes.Synced()
	} else {
		synctest.Wait()
	}
	options.Store, options.Tracer, options.ReuseSpan = p.store, p.tracer(), reuseSpan
	options.Observe = func(_ context.Context, report engine.Report) {
		p.note(func() { w.reports = append(w.reports, report) })
	}
	p.Engine = engine.Start(ctx, options)
	detach := p.store.Attach(p.Engine)
	p.done.Go(func() {
		p.Wait()
		detach()
	})
	w.processes = append(w.processes, p)
	return p
}

// note writes to the world's journal, unless the process is dead.
func (p *process) note(write func()) {
	p.world.mu.Lock()
	defer p.world.mu.Unlock()
	if !p.dead.Load() {
		write()
	}
}

func (p *process) RoundTrip(request *http.Request) (*http.Response, error) {
	if p.dead.Load() || p.cutOff.Load() {
		return nil, errUnreachable
	}
	if p.world.patch != nil && request.Method == http.MethodPatch {
		return p.world.patch(p, request)
	}
	return p.world.RoundTrip(request)
}

func (p *process) cut() {
	p.cutOff.Store(true)
	p.world.DropWatches()
}

// stop is a graceful shutdown.
func (p *process) stop() {
	p.cancel()
	p.done.Wait()
}

// reload stops the process, and starts the one that goes on from it with these pipelines.
func (p *process) reload(pipelines ...*engine.Pipeline) *process {
	p.stop()
	return p.world.start(engine.Options{Role: p.role, Pipelines: pipelines, Previous: p.Engine})
}

// crash ends the process with no last write. It does not wait, so the process itself may call it.
func (p *process) crash() {
	p.dead.Store(true)
	p.cancel()
}

func closed(receipt <-chan struct{}) bool {
	select {
	case <-receipt:
		return true
	default:
		return false
	}
}
