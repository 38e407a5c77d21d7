package host

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/servicedns"
	"github.com/lastcall-dev/lastcall/plugins/internal/wire"
	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// described is an action as one process of a plugin describes it, without functions.
type described struct {
	*engine.Action
	hasPlan, hasUndo bool
}

var errSlowStart = errors.New("it was not ready")

// launch starts a process and learns what it offers. It leaves nothing behind if it fails.
func launch(ctx context.Context, spec Spec, out *output, lookup servicedns.Lookup) (*instance, error) {
	cmd, err := command(spec)
	if err != nil {
		return nil, err
	}
	identity, trustUs, err := newIdentity()
	if err != nil {
		return nil, err
	}
	sockets, err := socketFolder()
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(spec.StartTimeout, defaultStartTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("%w within %s: check that it prints the handshake line, or raise startTimeout", errSlowStart, timeout))
	defer cancel()

	p := newProcess(cmd, sockets, out)
	config := &plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake(),
		Plugins:          wire.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		TLSConfig:        identity, // go-plugin adds the certificate from the handshake as its only root
		SkipHostEnv:      true,
		StartTimeout:     2 * timeout, // ours comes first, and says more
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: sockets},
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       out.writer("stdout"),
		SyncStderr:       out.writer("stderr"),
		GRPCDialOptions:  []grpc.DialOption{grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessage))},
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, _ string) (runner.Runner, error) {
			cmd.Env = slices.Concat(cmd.Env, handshake.Env, []string{trustUs})
			return p, nil
		},
	}
	i := &instance{process: p, client: plugin.NewClient(config), retire: make(chan error, 1)}
	if lookup != nil {
		if err := i.resolveServices(lookup); err != nil {
			i.stop(err)
			return nil, err
		}
	}
	// go-plugin takes no context, but all its waits end when the process does.
	disarm := context.AfterFunc(ctx, func() { p.kill(context.Cause(ctx)) })
	err = i.connect(ctx, config)
	if !disarm() {
		err = context.Cause(ctx)
	}
	if err != nil {
		i.stop(err)
		return nil, p.explain(err)
	}
	return i, nil
}

// resolveServices offers the lookup at a socket beside the plugin's own.
func (i *instance) resolveServices(lookup servicedns.Lookup) (err error) {
	socket := filepath.Join(i.process.sockets, "services")
	if i.services, err = net.Listen("unix", socket); err != nil {
		return fmt.Errorf("making the socket at which it looks up Services: %w", err)
	}
	i.process.cmd.Env = append(i.process.cmd.Env, servicedns.SocketVariable+"="+socket)
	go servicedns.Serve(i.services, lookup)
	return nil
}

func (i *instance) connect(ctx context.Context, config *plugin.ClientConfig) error {
	address, err := i.client.Start()
	if err != nil {
		return err
	}
	// A plugin that offers no certificate is still private, since its socket is in a folder that only we can enter.
	if i.tls = config.TLSConfig.RootCAs != nil; !i.tls {
		if address.Network() != "unix" || !strings.HasPrefix(address.String(), i.process.sockets+string(os.PathSeparator)) {
			return fmt.Errorf("it listens at %s without TLS: put its socket in the folder PLUGIN_UNIX_SOCKET_DIR", address)
		}
		config.TLSConfig = nil
	}
	protocol, err := i.client.Client()
	if err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	i.conn = protocol.(*plugin.GRPCClient).Conn
	i.service = pb.NewPluginServiceClient(i.conn)
	reply, err := i.service.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		return fmt.Errorf("calling Describe: %s", wire.Line(status.Convert(err).Message()))
	}
	if len(reply.GetActions())+len(reply.GetSources()) == 0 {
		return errors.New("it describes no action and no source")
	}
	for _, each := range reply.GetSources() {
		source, err := wire.DecodeSource(each)
		if err != nil {
			return err
		}
		if _, taken := i.findSource(source.Name); taken {
			return fmt.Errorf("it describes two sources named %s", source.Name)
		}
		i.sources = append(i.sources, describedSource{source, cmp.Or(max(each.GetMaxSilence().AsDuration(), 0), defaultSilence)})
	}
	for _, each := range reply.GetActions() {
		action, err := wire.DecodeAction(each)
		if err != nil {
			return err
		}
		if _, taken := i.find(action.Name); taken {
			return fmt.Errorf("it describes two actions named %s", action.Name)
		}
		i.actions = append(i.actions, described{action, each.GetHasPlan(), each.GetHasUndo()})
	}
	return nil
}

func command(spec Spec) (*exec.Cmd, error) {
	if len(spec.Command) == 0 {
		return nil, errors.New("its command is empty")
	}
	path, err := exec.LookPath(spec.Command[0])
	if err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", spec.Command[0], errors.Unwrap(err))
	}
	if spec.SHA256 != "" {
		if err := verify(path, spec.SHA256); err != nil {
			return nil, err
		}
	}
	env := spec.Env
	if spec.ReadEnv != nil {
		if env, err = spec.ReadEnv(); err != nil {
			return nil, fmt.Errorf("reading its environment: %w", err)
		}
	}
	cmd := exec.Command(path, spec.Command[1:]...)
	cmd.Env = env
	return cmd, nil
}

func verify(path, want string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("checking sha256: %w", err)
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return fmt.Errorf("checking sha256: %w", err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("the sha256 of %s is %s, not %s as declared", path, got, want)
	}
	return nil
}

// socketFolder makes a private folder. A container with a read-only root often
// has no /tmp, but always has /dev/shm.
func socketFolder() (string, error) {
	// A socket's path may have about a hundred bytes, of which two folders and its name take fifty.
	const longest = 52
	for _, parent := range []string{os.TempDir(), "/dev/shm", "/tmp"} {
		if !filepath.IsAbs(parent) || len(parent) > longest && runtime.GOOS != "windows" {
			continue
		}
		if folder, err := os.MkdirTemp(parent, "lc"); err == nil {
			return folder, nil
		}
	}
	return "", errors.New("there is no folder for its socket: mount an emptyDir at /tmp, or set TMPDIR to a short, writable path")
}
