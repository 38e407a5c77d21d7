package host

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/testplugin"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
)

// The test binary is also the plugin, and a host to kill.
func TestMain(m *testing.M) {
	switch {
	case os.Getenv(wire.CookieKey) != "":
		testplugin.Main()
	case os.Getenv("BE_A_HOST") != "":
		beAHost()
	default:
		m.Run()
	}
}

func beAHost() {
	actions, err := New(nil, nil).Open(context.Background(), self())
	if err != nil {
		panic(err)
	}
	pids, err := (fixture{actions: actions}).fault(context.Background(), "child")
	if err != nil {
		panic(err)
	}
	fmt.Println(pids)
	time.Sleep(time.Hour)
}

func self(env ...string) Spec {
	// The race detector would otherwise pause for a second at each exit.
	return Spec{Name: "test", Command: []string{os.Args[0]}, Env: append(env, "GORACE=atexit_sleep_ms=0"), StartTimeout: time.Minute}
}

// recorder is a log and a Health.
type recorder struct {
	mu  sync.Mutex
	log bytes.Buffer
}

func (r *recorder) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(data)
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *recorder) logger() *slog.Logger       { return slog.New(slog.NewTextHandler(r, nil)) }
func (r *recorder) Set(part string, err error) { fmt.Fprintf(r, "health of %s: %v\n", part, err) }
func (r *recorder) Clear(part string)          { fmt.Fprintf(r, "health of %s: cleared\n", part) }

type fixture struct {
	*Host
	seen    *recorder
	actions []*engine.Action
}

// newFixture never finds a plugin hung or frozen, however loaded the machine is, unless a test lowers the timing.
func newFixture(t testing.TB) fixture {
	f := fixture{seen: &recorder{}}
	f.Host = New(f.seen.logger(), f.seen)
	f.timing.pingEvery, f.timing.pingTimeout, f.timing.hung, f.timing.linger = time.Hour, time.Hour, time.Hour, time.Minute
	t.Cleanup(f.Close)
	return f
}

func (f fixture) open(t testing.TB, spec Spec) fixture {
	t.Helper()
	var err error
	if f.actions, err = f.Open(t.Context(), spec); err != nil {
		t.Fatalf("%v\n%s", err, f.seen)
	}
	return f
}

func (f fixture) action(name string) *engine.Action {
	for _, a := range f.actions {
		if a.Name == name {
			return a
		}
	}
	return nil
}

func (f fixture) fault(ctx context.Context, do string) (string, error) {
	call := wire.SampleCall()
	outputs, err := f.action("fault").Run(ctx, call, fmt.Appendf(nil, `{"do": %q}`, do))
	return textOf(outputs), err
}

func textOf(outputs json.RawMessage) string {
	var seen testplugin.Seen
	_ = json.Unmarshal(outputs, &seen) // no outputs, no text
	return seen.Text
}

// patient ends a call that would otherwise hang the whole package. It sets no deadline, which the plugin would see.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithCancelCause(t.Context())
	timer := time.AfterFunc(2*time.Minute, func() { cancel(errors.New("the test gave up waiting")) })
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("never saw %s", what)
		}
	}
}
