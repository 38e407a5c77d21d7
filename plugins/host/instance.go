package host

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// instance is one process of a plugin, and the connection to it.
type instance struct {
	process *process
	client  *plugin.Client
	conn    *grpc.ClientConn
	service pb.PluginServiceClient
	tls     bool
	actions []described
	sources []describedSource
	// services, if set, is where the plugin looks up Services.
	services net.Listener
	// retire asks for a restart, and says why.
	retire chan error

	mu sync.Mutex
	// awaited counts the calls whose steps still wait for them.
	awaited int
	// hung is why it is to be restarted once they have ended.
	hung error
}

// These follow "it", or the plugin's name.
var (
	errFrozen = errors.New("stopped answering health checks")
	errHung   = errors.New("did not end a call that was cancelled")
	errSilent = errors.New("has a source that stopped reporting")
)

func (i *instance) find(action string) (described, bool) {
	for _, each := range i.actions {
		if each.Name == action {
			return each, true
		}
	}
	return described{}, false
}

func (i *instance) findSource(name string) (describedSource, bool) {
	for _, each := range i.sources {
		if each.Name == name {
			return each, true
		}
	}
	return describedSource{}, false
}

// watch returns when the process has to go, and says why.
func (i *instance) watch(ctx context.Context, t timing) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go i.keepPinging(ctx, t)
	select {
	case <-ctx.Done():
		return errClosed
	case <-i.process.exited:
		return i.process.fate()
	case reason := <-i.retire:
		return reason
	}
}

func (i *instance) keepPinging(ctx context.Context, t timing) {
	for misses := 0; misses < pingMisses; {
		wait := t.pingEvery
		if misses > 0 {
			wait /= 10
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if misses++; i.ping(ctx, t.pingTimeout) {
			misses = 0
		}
	}
	i.askRestart(errFrozen)
}

func (i *instance) ping(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := grpc_health_v1.NewHealthClient(i.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: plugin.GRPCServiceName})
	code := status.Code(err)
	return code == codes.Unimplemented || code == codes.NotFound || reply.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
}

func (i *instance) askRestart(reason error) {
	select {
	case i.retire <- reason:
	default:
	}
}

// account records that steps began or ceased to wait, or that a call has hung.
// A hung plugin is restarted only once that would fail no other step.
func (i *instance) account(awaited int, hung error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.awaited += awaited
	if i.hung = cmp.Or(i.hung, hung); i.hung != nil && i.awaited == 0 {
		i.askRestart(i.hung)
	}
}

// stop ends the process and all that it started. At shutdown the plugin first gets a second to leave by itself.
func (i *instance) stop(reason error) {
	if errors.Is(reason, errClosed) && i.conn != nil {
		i.process.dismiss(time.Second)
	}
	i.process.kill(reason)
	// This asks a plugin to shut down with no deadline, so it must come after the kill.
	i.client.Kill()
	if i.services != nil {
		_ = i.services.Close()
	}
	_ = os.RemoveAll(i.process.sockets)
}
