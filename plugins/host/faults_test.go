//go:build unix

package host

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

func (f fixture) pid(t *testing.T) string {
	t.Helper()
	pid, err := f.fault(patient(t), "pid")
	if err != nil {
		t.Fatalf("%v\n%s", err, f.seen)
	}
	return pid
}

func (f fixture) awaitLog(t *testing.T, want string) {
	t.Helper()
	eventually(t, want, func() bool { return strings.Contains(f.seen.String(), want) })
}

// gone counts a zombie, since an orphan's new parent may never collect it.
func gone(pid string) bool {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	id, _ := strconv.Atoi(pid)
	return strings.Contains(string(stat), ") Z") || syscall.Kill(id, 0) != nil
}

// interruptHang makes a call that hangs. Once the plugin has reported that, it calls first, and ends the call's time.
func (f fixture) interruptHang(t *testing.T, first func()) {
	t.Helper()
	step := newStep(t)
	ctx, cancel := context.WithCancelCause(patient(t))
	whenWaiting(t, step, func() {
		first()
		cancel(engine.ErrTimeout)
	})
	if _, err := step.Run(ctx, f.action("fault"), `{"do": "hang"}`); !errors.Is(err, engine.ErrTimeout) {
		t.Fatalf("got %v, want a timeout", err)
	}
}

func TestFaultFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	for do, want := range map[string]struct {
		err             string
		retry, restarts bool
		log             string
	}{
		"crash":  {"plugin test exited (exit status 7)", true, true, `line="last words"`},
		"panic":  {"panic: oh no", false, false, "testplugin.misbehave"},
		"huge":   {"plugin test sent a reply that is over the limit of 1 MiB", false, false, ""},
		"binary": {"bad \uFFFD byte", true, false, ""},
	} {
		t.Run(do, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t).open(t, self())
			before := f.pid(t)
			_, err := f.fault(patient(t), do)
			retry, _ := engine.Retryable(err)
			same(t, fmt.Sprint(err, retry), fmt.Sprint(want.err, " ", want.retry))
			same(t, f.pid(t) != before, want.restarts)
			f.awaitLog(t, want.log)
		})
	}
}

func TestStuckPluginIsLeftBehindAndRestarted(t *testing.T) {
	t.Parallel()
	for _, do := range []string{"hang", "freeze"} {
		t.Run(do, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.timing.linger, f.timing.hung = time.Millisecond, time.Millisecond
			f = f.open(t, self())
			i, _ := f.await(t.Context(), "test")
			before := f.pid(t)
			f.interruptHang(t, func() {
				// A plugin that froze itself could do so with its report still unsent.
				if do == "freeze" {
					_ = i.process.cmd.Process.Signal(syscall.SIGSTOP)
				}
			})
			f.awaitLog(t, "health of plugin/test: restarting: it did not end a call that was cancelled")
			eventually(t, "the old process gone", func() bool { return gone(before) })
			same(t, f.pid(t) != before, true)
		})
	}
}

func TestHungCallSparesTheOthers(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.timing.linger, f.timing.hung = time.Millisecond, time.Millisecond
	f = f.open(t, self())
	i, _ := f.await(t.Context(), "test")
	before, other, done := f.pid(t), newStep(t), make(chan string)
	go func() { done <- text(t, other, f.action("probe"), `{"do": "deadlines"}`) }()
	eventually(t, "the other call", func() bool { return len(other.Messages()) > 0 })
	f.interruptHang(t, func() {})
	eventually(t, "the call counted as hung", func() bool {
		i.mu.Lock()
		defer i.mu.Unlock()
		return i.hung != nil
	})
	same(t, f.pid(t), before)
	other.Move(time.Time{}, time.Time{})
	same(t, <-done != "", true)
	eventually(t, "the old process gone", func() bool { return gone(before) })
}

func TestPluginThatFreezesWhileIdleIsRestarted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.timing.pingEvery, f.timing.pingTimeout = 50*time.Millisecond, time.Second
	f = f.open(t, self())
	i, _ := f.await(t.Context(), "test")
	_ = i.process.cmd.Process.Signal(syscall.SIGSTOP)
	f.awaitLog(t, "restarting: it stopped answering health checks")
	same(t, f.pid(t) != strconv.Itoa(i.process.pid()), true)
}

func TestFloodIsKeptOutOfTheLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t).open(t, self())
	ctx, cancel := context.WithCancelCause(patient(t))
	done, start := make(chan error), time.Now()
	go func() { _, err := f.fault(ctx, "flood"); done <- err }()
	eventually(t, "both limits reached", func() bool { return strings.Count(f.seen.String(), "lines are being dropped") >= 2 })
	f.pid(t)
	cancel(engine.ErrTimeout)
	if err := <-done; !errors.Is(err, engine.ErrTimeout) {
		t.Errorf("got %v, want a timeout", err)
	}
	if lines, most := strings.Count(f.seen.String(), "\n"), 420+int(21*time.Since(start).Seconds()); lines > most {
		t.Errorf("logged %d lines, want at most %d", lines, most)
	}
}

func TestFailedStartSaysWhy(t *testing.T) {
	t.Parallel()
	script := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(script, []byte("#!/no/such/interpreter\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	slow, altered := self("START=hang"), self()
	slow.StartTimeout, altered.SHA256 = 100*time.Millisecond, strings.Repeat("0", 64)
	for want, spec := range map[string]Spec{
		"its command is empty": {},
		"cannot run /no/such":  {Command: []string{"/no/such"}},
		"its interpreter":      {Command: []string{script}},
		"ended before its handshake (exit status 3); it last printed: stat /no/such": self("NEEDS_FILE=/no/such"),
		"not ready within 100ms":        slow,
		"speaks version 2":              self("START=version"),
		"without TLS":                   self("START=public"),
		"two actions named noop":        self("START=twins"),
		altered.SHA256 + " as declared": altered,
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			if _, err := f.Open(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v", err)
			}
			f.awaitLog(t, want)
		})
	}
}

func TestLateActionWorksOnceThePluginIsUp(t *testing.T) {
	t.Parallel()
	f, file := newFixture(t), filepath.Join(t.TempDir(), "needed")
	f.timing.maxBackoff = 200 * time.Millisecond
	if _, err := f.Open(t.Context(), self("NEEDS_FILE="+file)); err == nil {
		t.Fatal("it started")
	}
	late, config := f.Late("test", "probe"), `{"do": "settings"}`
	same(t, late.Config.Kind, engine.KindAny)
	same(t, late.Validate(t.Context(), []byte(config)), nil)
	_, err := newStep(t).Run(patient(t), late, config)
	if retry, _ := engine.Retryable(err); retry || !strings.Contains(err.Error(), "plugin test cannot start") {
		t.Errorf("got %v, want a permanent error", err)
	}

	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the step working", func() bool {
		outputs, _ := newStep(t).Run(patient(t), late, config)
		return textOf(outputs) == "a 1m30s 0 map[]"
	})
	f.awaitLog(t, "health of plugin/test: <nil>")
	same(t, f.Late("test", "noop").Undo(t.Context(), wire.SampleCall(), nil), nil)
	_, err = newStep(t).Run(patient(t), f.Late("test", "typo"), "")
	same(t, fmt.Sprint(err), "plugin test has no action typo")
}

func TestPluginGetsOnlyWhatIsDeclared(t *testing.T) {
	t.Parallel()
	program, err := os.ReadFile(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	spec := self("START=chatter", "TOKEN=hunter2")
	spec.SHA256 = fmt.Sprintf("%X", sha256.Sum256(program))
	spec.Redact = strings.NewReplacer("hunter2", "[hidden]").Replace
	f := newFixture(t).open(t, spec)
	env, err := f.fault(patient(t), "env")
	same(t, err, nil)
	declared := slices.DeleteFunc(strings.Split(env, "\x00"), func(entry string) bool { return strings.HasPrefix(entry, "PLUGIN_") })
	same(t, declared, append(spec.Env, "LASTCALL_PLUGIN=action"))
	f.awaitLog(t, "with the token [hidden]")
	f.awaitLog(t, "tls=true")
}

func TestPluginStepsAreBoundedAndGiveWay(t *testing.T) {
	t.Parallel()
	noop := newFixture(t).open(t, self()).action("noop")
	same(t, fmt.Sprint(noop.Timeout, noop.Traits.Has(engine.Waits), noop.Plan == nil, noop.Undo == nil), "30s true true true")
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	f := newFixture(t).open(t, self())
	i, _ := f.await(t.Context(), "test")
	pids, err := f.fault(patient(t), "child")
	same(t, err, nil)
	_ = i.process.cmd.Process.Signal(syscall.SIGSTOP)
	f.Close()
	for pid := range strings.FieldsSeq(pids) {
		eventually(t, "process "+pid+" gone", func() bool { return gone(pid) })
	}
	if _, err := os.Stat(i.process.sockets); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket's folder: %v", err)
	}
	f.awaitLog(t, "health of plugin/test: cleared")
}

func TestNothingOutlivesAKilledHost(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can end a plugin's children")
	}
	t.Parallel()
	host := exec.CommandContext(patient(t), os.Args[0])
	// With no temporary folder, as in a container with a read-only root.
	host.Env = []string{"BE_A_HOST=1", "TMPDIR=/no/such/folder"}
	stdout, err := host.StdoutPipe()
	if err := errors.Join(err, host.Start()); err != nil {
		t.Fatal(err)
	}
	var plugin, child int
	if _, err := fmt.Fscan(bufio.NewReader(stdout), &plugin, &child); err != nil {
		t.Fatal(err)
	}
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", plugin))
	for entry := range strings.SplitSeq(string(env), "\x00") {
		if folder, ok := strings.CutPrefix(entry, "PLUGIN_UNIX_SOCKET_DIR="); ok {
			defer os.RemoveAll(filepath.Dir(folder))
		}
	}
	_ = host.Process.Kill()
	_ = host.Wait()
	eventually(t, "the plugin and its child gone", func() bool { return gone(strconv.Itoa(plugin)) && gone(strconv.Itoa(child)) })
}

func TestSDKLinksNoClusterOrCloudClient(t *testing.T) {
	t.Parallel()
	packages, err := exec.Command("go", "list", "-deps", "../sdk/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"k8s.io/", "github.com/aws/", "cel.dev/", "/sprig"} {
		if strings.Contains(string(packages), heavy) {
			t.Errorf("the SDK depends on %s", heavy)
		}
	}
}

func TestPluginRefusesAClientWithoutTheHostsKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t).open(t, self())
	i, _ := f.await(t.Context(), "test")
	if info, err := os.Stat(i.process.sockets); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's folder is %v, %v", info, err)
	}
	other, _, err := newIdentity()
	same(t, err, nil)
	other.InsecureSkipVerify = true
	address, _ := i.client.Start()
	conn, err := grpc.NewClient("unix:"+address.String(), grpc.WithTransportCredentials(credentials.NewTLS(other)))
	same(t, err, nil)
	defer conn.Close()
	if _, err := pb.NewPluginServiceClient(conn).Describe(t.Context(), &pb.DescribeRequest{}); err == nil {
		t.Error("the plugin answered")
	}
	f.pid(t)
}
