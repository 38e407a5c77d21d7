//go:build linux

package nodelab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/release"
)

// The private network. Node N has the address 10.77.0.N, and its pods are in 10.88.N.0/24.
const (
	bridge        = "lab0"
	bridgeAddress = "10.77.0.254"
	podRange      = "10.88.0.0/16"
)

// Registry is the address of a registry that starts empty. It is on the loopback of the lab and of each node, where no client asks for TLS.
const Registry = "127.0.0.1:5000"

// Cluster is a control plane with every controller, and real nodes.
type Cluster struct {
	*lab.ControlPlane
	// Stays is the node that is never taken. Its kube-proxy routes the lab's requests to Services.
	Stays *Node

	dir      string
	nodes    atomic.Int32
	registry http.Handler
	// These start a router the first time that they are called.
	needTraefik, needCoreDNS func() error
}

// Start starts a cluster with the node that stays. Nothing has to be closed: it all ends with the program.
func Start(ctx context.Context) (*Cluster, error) {
	dir, err := isolatedDir()
	if err != nil {
		return nil, err
	}
	// The names of network namespaces go under /run, and etcd's data under /dev/shm.
	for _, path := range []string{"/run", "/dev/shm"} {
		if err := syscall.Mount("none", path, "tmpfs", 0, ""); err != nil {
			return nil, fmt.Errorf("mounting %s: %w", path, err)
		}
	}
	err = shell(
		"ip link set lo up",
		"ip link add "+bridge+" address 02:00:00:00:00:fe type bridge",
		"ip address add "+bridgeAddress+"/24 dev "+bridge,
		"ip link set "+bridge+" up",
		// Traffic between nodes' pods is routed here.
		"sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf."+bridge+".send_redirects=0",
	)
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, registry: release.NewRegistry()}
	listener, err := net.Listen("tcp", Registry)
	if err != nil {
		return nil, err
	}
	go func() { _ = http.Serve(listener, c.registry) }()
	c.needTraefik, c.needCoreDNS = sync.OnceValue(c.startTraefik), sync.OnceValue(c.startCoreDNS)
	c.ControlPlane, err = lab.StartControlPlane(ctx, lab.ControlPlaneOptions{
		NodesReachAt: bridgeAddress, Scheduler: true, Controllers: []string{"*"},
		// The last is the one departure from a real cluster, which takes 50 s to miss a node.
		ControllerManagerArgs: []string{"--kube-api-qps=20", "--kube-api-burst=30", "--node-monitor-grace-period=20s"},
	})
	if err != nil {
		return nil, err
	}
	if c.Stays, err = c.AddNode(ctx, NodeOptions{}); err != nil {
		return nil, err
	}
	return c, shell("ip route add " + lab.ServiceRange + " via " + c.Stays.address)
}

// AddNodes starts several nodes at once.
func (c *Cluster) AddNodes(ctx context.Context, count int) ([]*Node, error) {
	nodes := make([]*Node, count)
	var group errgroup.Group
	for i := range nodes {
		group.Go(func() (err error) {
			nodes[i], err = c.AddNode(ctx, NodeOptions{})
			return err
		})
	}
	return nodes, group.Wait()
}

// Expose returns an address at which pods reach a server that listens on loopback.
func Expose(loopbackURL string) (string, error) {
	target, err := url.Parse(loopbackURL)
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", bridgeAddress+":0")
	if err != nil {
		return "", err
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	go func() { _ = http.Serve(listener, proxy) }()
	return "http://" + listener.Addr().String(), nil
}

// shell runs commands whose words have no spaces, until one fails.
func shell(commands ...string) error {
	for _, command := range commands {
		words := strings.Fields(command)
		if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w", command, errors.Join(err, errors.New(string(output))))
		}
	}
	return nil
}
