package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/internal/tether"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
)

// process runs a plugin's program for go-plugin, whose own runner would let it
// outlive the host, leave its children behind and log without limit.
type process struct {
	cmd *exec.Cmd
	// sockets is the private folder.
	sockets string
	out     *output
	// handshake carries the only line of output that go-plugin sees.
	handshake *io.PipeReader
	greet     *io.PipeWriter
	exited    chan struct{}

	mu      sync.Mutex
	stdin   io.Closer
	started bool
	// reason says why we killed it.
	reason error
	// refusal says what is wrong with its handshake.
	refusal error
	greeted bool
	// dismissed is set once its input has been ended.
	dismissed bool
	// printed is its last line before the handshake.
	printed string
}

func newProcess(cmd *exec.Cmd, sockets string, out *output) *process {
	p := &process{cmd: cmd, sockets: sockets, out: out, exited: make(chan struct{})}
	p.handshake, p.greet = io.Pipe()
	return p
}

func (p *process) Start(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reason != nil {
		return p.reason
	}
	stdin, err := p.cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, stderr := p.out.writer("stdout"), p.out.writer("stderr")
	stdout.claim, stderr.claim = p.takeHandshake, p.note
	p.cmd.Stdout, p.cmd.Stderr = stdout, stderr
	// A child of the plugin may hold these pipes open after the plugin has gone.
	p.cmd.WaitDelay = 200 * time.Millisecond
	waited, err := tether.Start(p.cmd)
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w: the program is there, but its interpreter or C library is not; build Go plugins with CGO_ENABLED=0", err)
	} else if err != nil {
		return err
	}
	p.stdin, p.started = stdin, true
	go func() {
		<-waited // fate reads the status
		stdout.flush()
		stderr.flush()
		close(p.exited)
		_ = p.greet.Close()
	}()
	return nil
}

var handshakeLine = regexp.MustCompile(`^\d+\|(\d+)\|\w+\|`)

// takeHandshake picks the handshake out of standard output, so that a stray print before it does no harm.
func (p *process) takeHandshake(line []byte) bool {
	p.mu.Lock()
	var match [][]byte
	if !p.greeted {
		match = handshakeLine.FindSubmatch(line)
		p.greeted = match != nil
	}
	if match != nil && string(match[1]) != strconv.Itoa(wire.Version) {
		p.refusal = fmt.Errorf("it speaks version %s of the plugin protocol, and this lastcall speaks version %d", match[1], wire.Version)
	}
	p.mu.Unlock()
	if match == nil {
		return p.note(line)
	}
	_, _ = fmt.Fprintf(p.greet, "%s\n", line)
	return true
}

// note keeps the last line printed before the handshake, which often says why there was none.
func (p *process) note(line []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.greeted {
		p.printed = string(line)
	}
	return false
}

// explain improves on go-plugin's account of a failed start, once the process has been stopped.
func (p *process) explain(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.refusal != nil:
		return p.refusal
	case !p.started || p.greeted:
		return err
	case !errors.Is(err, errSlowStart):
		err = fmt.Errorf("it ended before its handshake (%s)", p.cmd.ProcessState)
	}
	if p.printed != "" {
		return fmt.Errorf("%w; it last printed: %s", err, p.out.clean(p.printed))
	}
	return err
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// ended reports whether the process has exited or is being killed.
func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.reason != nil
	}
}

// fate says why the process has exited.
func (p *process) fate() error {
	<-p.exited
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dismissed {
		return fmt.Errorf("was stopped: %w", errClosed)
	}
	if errors.Is(p.reason, errFrozen) || errors.Is(p.reason, errHung) || errors.Is(p.reason, errSilent) {
		return p.reason
	}
	return fmt.Errorf("exited (%s)", p.cmd.ProcessState)
}

// dismiss ends the plugin's input, and reports whether it then left in time.
func (p *process) dismiss(patience time.Duration) bool {
	p.mu.Lock()
	p.dismissed = true
	p.mu.Unlock()
	_ = p.stdin.Close()
	select {
	case <-p.exited:
		return true
	case <-time.After(patience):
		return false
	}
}

// kill returns when the process has gone.
func (p *process) kill(reason error) {
	p.mu.Lock()
	if p.reason == nil {
		p.reason = reason
	}
	started := p.started
	p.mu.Unlock()
	if !started {
		return
	}
	select {
	case <-p.exited:
	default:
		tether.Kill(p.cmd.Process)
		<-p.exited
	}
}

func (p *process) Kill(context.Context) error {
	p.kill(errors.New("was killed"))
	return nil
}

func (p *process) Wait(context.Context) error {
	<-p.exited
	return nil
}

func (p *process) ID() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.started {
		return ""
	}
	return strconv.Itoa(p.pid())
}

func (p *process) Name() string                  { return p.cmd.Path }
func (p *process) Stdout() io.ReadCloser         { return p.handshake }
func (*process) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*process) Diagnose(context.Context) string { return "" }

func (*process) PluginToHost(network, address string) (string, string, error) {
	if network == "tcp" {
		if ip, _, _ := net.SplitHostPort(address); !net.ParseIP(ip).IsLoopback() {
			return "", "", fmt.Errorf("it listens at %s, which is not a loopback address", address)
		}
	}
	return network, address, nil
}

func (*process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
