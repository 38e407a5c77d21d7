//go:build linux

package nodelab

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/standin/gce"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

const (
	cniPlugins = "/usr/lib/cni"
	// metadataAddress is on each node's own loopback.
	metadataAddress = "127.0.0.1:1338"
	// MetadataURL is where a pod on the host's network finds its node's metadata service.
	MetadataURL = "http://" + metadataAddress

	gceProject, gceZone = "lab", "us-central1-a"
	gceNotice           = 30 * time.Second
)

//go:embed node.sh
var nodeScript string

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {bin_dir = %q, conf_dir = %q}
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
`

const podNetworkConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
	"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
	"ipam": {"type": "host-local", "subnet": %q}}]}`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: %s
maxPods: 250
shutdownGracePeriod: %s
shutdownGracePeriodCriticalPods: %s
nodeLeaseDurationSeconds: 16
# The API server has no certificate to show for kubectl exec.
authentication: {webhook: {enabled: false}, anonymous: {enabled: true}}
authorization: {mode: AlwaysAllow}
volumePluginDir: /var/lib/volume-plugins
resolvConf: ""
makeIPTablesUtilChains: false
# The machine's memory and disk are not the node's to manage.
oomScoreAdj: 0
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
`

// NodeOptions says how a node differs from the usual one.
type NodeOptions struct {
	// ShutdownGrace turns on the kubelet's graceful node shutdown, with this long for
	// ordinary pods and as long again for critical ones; see [Node.ShutDown].
	ShutdownGrace time.Duration
	// GCE gives it Compute Engine's metadata in place of EC2's; see [Node.Preempt].
	GCE bool
}

// Node is a machine with a kubelet, and with a metadata service of its own.
type Node struct {
	Name, InstanceID string
	Metadata         *imds.Server

	cluster      *Cluster
	address, dir string
	process      *lab.Process
	logind       *logind
	gce          *gce.Metadata
}

// AddNode starts a new machine, and waits until its Node takes pods.
func (c *Cluster) AddNode(ctx context.Context, options NodeOptions) (*Node, error) {
	number := c.nodes.Add(1)
	n := &Node{Name: fmt.Sprint("node-", number), InstanceID: fmt.Sprintf("i-%017d", number), address: fmt.Sprint("10.77.0.", number), cluster: c}
	n.dir, n.Metadata = filepath.Join(c.dir, n.Name), imds.New(n.InstanceID)
	pods := fmt.Sprintf("10.88.%d.0/24", number)
	var metadata http.Handler = n.Metadata
	if options.GCE {
		n.gce = gce.NewMetadata(gceProject, gceZone, n.Name)
		metadata = n.gce
	}
	err := errors.Join(n.connect(pods), n.configure(pods, options))
	if err == nil {
		err = errors.Join(n.serve(metadataAddress, metadata), n.serve(Registry, c.registry))
	}
	if err == nil {
		err = n.boot(ctx, options)
	}
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", n.Name, err)
	}
	return n, nil
}

func (n *Node) connect(pods string) error {
	inside := "ip -netns " + n.Name + " "
	return shell(
		"ip netns add "+n.Name,
		"ip link add "+n.Name+" type veth peer name eth0 netns "+n.Name,
		"ip link set "+n.Name+" master "+bridge+" up",
		"ip route add "+pods+" via "+n.address,
		inside+"link set lo up",
		inside+"link set eth0 up",
		inside+"address add "+n.address+"/24 dev eth0",
		inside+"route add default via "+bridgeAddress,
		"ip netns exec "+n.Name+" sysctl -qw net.ipv4.ip_forward=1",
	)
}

func (n *Node) configure(pods string, options NodeOptions) error {
	providerID := "aws:///" + lab.Region + "a/" + n.InstanceID
	if options.GCE {
		providerID = "gce://" + gceProject + "/" + gceZone + "/" + n.Name
	}
	kubeconfig, err := os.ReadFile(n.cluster.Admin.Kubeconfig)
	errs := []error{err, os.MkdirAll(filepath.Join(n.dir, "cni"), 0o755)}
	for name, text := range map[string]string{
		"node.sh":           nodeScript,
		"kubeconfig":        strings.Replace(string(kubeconfig), "//127.0.0.1:", "//"+bridgeAddress+":", 1),
		"kubelet.yaml":      fmt.Sprintf(kubeletConfig, providerID, 2*options.ShutdownGrace, options.ShutdownGrace),
		"containerd.toml":   fmt.Sprintf(containerdConfig, WorkloadImage, cniPlugins, filepath.Join(n.dir, "cni")),
		"cni/pods.conflist": fmt.Sprintf(podNetworkConfig, pods),
	} {
		errs = append(errs, os.WriteFile(filepath.Join(n.dir, name), []byte(text), 0o600))
	}
	return errors.Join(errs...)
}

// serve listens inside the node's network. A socket stays in the network in which it was made.
func (n *Node) serve(address string, handler http.Handler) error {
	network, err := os.Open("/run/netns/" + n.Name)
	if err != nil {
		return err
	}
	defer network.Close()
	listening := make(chan error)
	go func() {
		// It is never unlocked, so that no other goroutine gets a thread in that network.
		runtime.LockOSThread()
		var listener net.Listener
		err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			listener, err = net.Listen("tcp", address)
		}
		if listening <- err; err == nil {
			_ = http.Serve(listener, handler)
		}
	}()
	return <-listening
}

func (n *Node) boot(ctx context.Context, options NodeOptions) error {
	kubelet, err := lab.Find("kubelet")
	if err != nil {
		return err
	}
	env := []string{"PATH=" + filepath.Dir(kubelet) + ":" + os.Getenv("PATH")}
	if options.ShutdownGrace > 0 {
		if n.logind, err = startLogind(ctx, n.dir); err != nil {
			return err
		}
		env = append(env, "DBUS_SYSTEM_BUS_ADDRESS="+n.logind.address)
	}
	cgroup := filepath.Base(n.cluster.dir) + "-" + n.Name
	n.process, err = lab.StartProcess(lab.Command{Program: "bash", Env: env, Args: []string{filepath.Join(n.dir, "node.sh"), n.dir, cgroup, n.Name, n.address, podRange}})
	if err != nil {
		return err
	}
	err = lab.Poll(ctx, func() error {
		if n.process.Exited() {
			return nil
		}
		node, err := n.cluster.Client.Nodes().Get(ctx, n.Name)
		ready := func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}
		if err == nil && (len(node.Spec.Taints) > 0 || !slices.ContainsFunc(node.Status.Conditions, ready)) {
			err = errors.New("its Node is not ready")
		}
		return err
	})
	if n.process.Exited() {
		err = errors.New("one of its programs has exited")
	}
	if err != nil {
		return fmt.Errorf("%w; LASTCALL_KEEP_LOGS=1 keeps their logs\n%s", err, n.process.Logs())
	}
	return nil
}

// Notice gives the machine a spot notice, and returns when the machine would be taken.
func (n *Node) Notice(left time.Duration) time.Time {
	deadline := time.Now().Add(left).Truncate(time.Second)
	n.Metadata.Spot("terminate", deadline)
	return deadline
}

// Preempt is [Node.Notice] for a node that has [NodeOptions.GCE].
func (n *Node) Preempt() time.Time {
	n.gce.Preempt()
	return time.Now().Add(gceNotice)
}

// Withdraw takes the notice back.
func (n *Node) Withdraw() { n.Metadata.Set(imds.SpotPath, "") }

// PowerOff stops the machine at once. The link goes first, so that no connection is closed in good order.
func (n *Node) PowerOff() error {
	err := shell("ip link set " + n.Name + " down")
	n.process.Kill()
	return err
}

// Remove powers the machine off, and deletes its Node and pods as the cloud's and Kubernetes' controllers soon would.
func (n *Node) Remove(ctx context.Context) error {
	client := n.cluster.Client
	if err := errors.Join(n.PowerOff(), client.Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	_, err := n.cluster.Kubectl(ctx, "", "delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+n.Name, "--force", "--wait=false")
	return err
}

// ShutDown starts the orderly shutdown of a node that has a [NodeOptions.ShutdownGrace].
func (n *Node) ShutDown() error { return n.logind.announceShutdown() }
