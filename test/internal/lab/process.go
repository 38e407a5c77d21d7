package lab

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Command describes a program to run.
type Command struct {
	// Program is a path, or a name for [Find].
	Program string
	Args    []string
	// Env adds NAME=value entries to [CleanEnv], and overrides it.
	Env   []string
	Dir   string
	Stdin io.Reader
	// Output gets a copy of everything that the program prints.
	Output io.Writer
}

// Process is a running child. On Linux it dies when this process does.
type Process struct {
	name   string
	cmd    *exec.Cmd
	logs   logBuffer
	stdout logBuffer
	done   chan struct{}
}

// forking is held while a child is being started.
var forking sync.Mutex

// StartProcess starts a program in a clean environment and captures its output.
func StartProcess(c Command) (*Process, error) {
	path := c.Program
	env, err := CleanEnv()
	if err == nil && !strings.ContainsRune(path, os.PathSeparator) {
		path, err = Find(path)
	}
	if err != nil {
		return nil, err
	}
	p := &Process{name: filepath.Base(path), cmd: exec.Command(path, c.Args...), done: make(chan struct{})}
	p.logs.tee = c.Output
	p.cmd.Env = append(env, c.Env...)
	p.cmd.Dir, p.cmd.Stdin = c.Dir, c.Stdin
	p.cmd.Stdout, p.cmd.Stderr = io.MultiWriter(&p.logs, &p.stdout), &p.logs
	p.cmd.SysProcAttr = dieWithParent()
	// A grandchild may keep the output pipes open.
	p.cmd.WaitDelay = time.Second

	started := make(chan error)
	go func() {
		// The kernel ties the child to the thread that forked it, so that thread must outlive it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		forking.Lock()
		err := p.cmd.Start()
		forking.Unlock()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // ExitCode reports it.
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", path, err)
	}
	return p, nil
}

// Start is [StartProcess] for a test: the process is killed at the end, and its
// output is shown if the test failed.
func Start(tb testing.TB, c Command) *Process {
	tb.Helper()
	p, err := StartProcess(c)
	Check(tb, err)
	p.belongTo(tb)
	return p
}

func (p *Process) belongTo(tb testing.TB) {
	tb.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Logs(), "WARNING: DATA RACE") {
			tb.Errorf("%s has a data race", p.name)
		}
		if tb.Failed() {
			tb.Logf("output of %s (pid %d):\n%s", p.name, p.PID(), p.tail(200))
		}
	})
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Logs returns standard output and standard error so far, together.
func (p *Process) Logs() string { return p.logs.String() }

// Stdout returns standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

func (p *Process) tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Logs()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// Signal sends a signal. It does nothing to a process that has exited.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Freeze suspends the process: its connections stay open and get no answer.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// StopReading leaves the process's output in its pipe, until resume is called or the process is killed.
func (p *Process) StopReading() (resume func()) {
	reading := make(chan struct{})
	stall := &stall{over: reading, end: sync.OnceFunc(func() { close(reading) })}
	p.logs.stall.Store(stall)
	return stall.end
}

type stall struct {
	over <-chan struct{}
	end  func()
}

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() {
	if stall := p.logs.stall.Load(); stall != nil {
		stall.end()
	}
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Terminate sends SIGTERM and returns the exit code.
func (p *Process) Terminate(ctx context.Context) (int, error) {
	p.Signal(syscall.SIGTERM)
	return p.Wait(ctx)
}

// Wait returns the exit code, which is -1 if a signal ended the process.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.done:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("waiting for %s to exit: %w", p.name, context.Cause(ctx))
	}
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// WaitHTTP waits until the URL answers 200. It fails at once if the process exits.
func (p *Process) WaitHTTP(ctx context.Context, url string) error {
	return p.waitHTTP(ctx, plainClient, url)
}

func (p *Process) waitHTTP(ctx context.Context, client *http.Client, url string) error {
	return p.waitFor(ctx, func() error {
		_, err := get(ctx, client, url)
		return err
	})
}

func (p *Process) waitFor(ctx context.Context, check func() error) error {
	err := Poll(ctx, func() error {
		if p.Exited() {
			return nil
		}
		return check()
	})
	if p.Exited() {
		return fmt.Errorf("%s ended (%s):\n%s", p.name, p.cmd.ProcessState, p.tail(30))
	}
	if err != nil {
		return fmt.Errorf("waiting for %s: %w\n%s", p.name, err, p.tail(30))
	}
	return nil
}

// plainClient ignores the proxy variables and leaves no connection open.
var plainClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, resp.Status, bytes.TrimSpace(body))
	}
	return body, err
}

// logBuffer keeps the latest output, at least maxLog/2 bytes of it.
type logBuffer struct {
	mu    sync.Mutex
	buf   bytes.Buffer
	tee   io.Writer
	stall atomic.Pointer[stall]
}

const maxLog = 32 << 20

func (b *logBuffer) Write(data []byte) (int, error) {
	if stall := b.stall.Load(); stall != nil {
		<-stall.over
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buf.Len() > maxLog {
		b.buf.Next(maxLog / 2)
	}
	if b.tee != nil {
		_, _ = b.tee.Write(data)
	}
	return b.buf.Write(data)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
