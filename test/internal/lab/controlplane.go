package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
)

// WorkloadControllers are the controllers that keep Deployments, budgets and Services up to date.
var WorkloadControllers = []string{"deployment", "replicaset", "disruption", "garbagecollector", "endpointslice"}

// ControlPlaneOptions says what runs beside etcd and the API server.
type ControlPlaneOptions struct {
	Scheduler bool
	// History installs the chart's CRD.
	History bool
	// Controllers are the controller manager's, such as [WorkloadControllers].
	// With none it does not run.
	Controllers []string
	// APIServerArgs and ControllerManagerArgs are added to those programs' flags.
	APIServerArgs, ControllerManagerArgs []string
	// NodesReachAt is for real nodes, which reach the API server at this address. It then
	// listens on every interface, so the network must be a private one. No stand-in kubelet runs.
	NodesReachAt string
}

// ServiceRange holds the Services' addresses. Its first is the API server's.
const ServiceRange, apiServiceAddress = "10.96.0.0/16", "10.96.0.1"

// ControlPlane is a real etcd and kube-apiserver, with RBAC and, unless its nodes are real, a stand-in kubelet.
type ControlPlane struct {
	*Cluster
	// Admin is in system:masters.
	Admin *User
	// APIServer can be frozen, thawed and measured.
	APIServer *Process

	files     *scratch
	cert, key []byte
	processes []*Process
}

// auditPolicy has the API server note each request of a service account as it arrives.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete, Panic]
rules:
  - level: Metadata
    userGroups: [system:serviceaccounts]
`

// StartControlPlane starts a control plane and waits until it is ready.
func StartControlPlane(ctx context.Context, opts ControlPlaneOptions) (*ControlPlane, error) {
	files, err := newScratch()
	if err != nil {
		return nil, err
	}
	cp := &ControlPlane{files: files}
	if err := cp.start(ctx, opts); err != nil {
		cp.Close()
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	return cp, nil
}

// Close kills the processes and removes their data.
func (cp *ControlPlane) Close() {
	if cp.Cluster != nil {
		cp.Cluster.Close()
	}
	for _, p := range slices.Backward(cp.processes) {
		p.Kill()
	}
	cp.files.remove()
}

func (cp *ControlPlane) start(ctx context.Context, opts ControlPlaneOptions) error {
	etcd, err := cp.startEtcd(ctx)
	if err != nil {
		return err
	}
	if err := cp.startAPIServer(ctx, etcd, opts); err != nil {
		return err
	}
	if opts.NodesReachAt == "" {
		cp.Cluster, err = Attach(ctx, cp.Admin.Config)
	} else {
		cp.Cluster, err = connect(cp.Admin.Config)
	}
	if err != nil {
		return err
	}
	if cp.Kubelet != nil && slices.ContainsFunc(opts.Controllers, watchesHeartbeats) {
		cp.Kubelet.wg.Go(cp.Kubelet.heartbeat)
	}
	if err := cp.prepareUsers(ctx); err != nil {
		return err
	}
	if opts.History {
		if err := cp.AddHistory(ctx); err != nil {
			return err
		}
	}
	common := []string{
		"--kubeconfig=" + cp.Admin.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--bind-address=" + loopback,
		"--kube-api-qps=500", "--kube-api-burst=1000",
	}
	if opts.Scheduler {
		if _, err := cp.run(Command{Program: "kube-scheduler", Args: common}); err != nil {
			return err
		}
	}
	if len(opts.Controllers) > 0 {
		args := append(common, "--controllers="+strings.Join(opts.Controllers, ","), "--root-ca-file="+cp.files.path("cert.pem"))
		_, err = cp.run(Command{Program: "kube-controller-manager", Args: append(args, opts.ControllerManagerArgs...)})
	}
	return err
}

// AddHistory installs the chart's CRD, and waits until it is served.
func (cp *ControlPlane) AddHistory(ctx context.Context) error {
	if _, err := cp.Kubectl(ctx, "", "apply", "--server-side", "--filename", filepath.Join(Root(), "deploy", "chart", "crds")); err != nil {
		return err
	}
	return Poll(ctx, func() error {
		_, err := cp.Kubectl(ctx, "", "get", "--raw", "/apis/lastcall.dev/v1/terminations")
		return err
	})
}

func watchesHeartbeats(controller string) bool {
	return controller == "*" || controller == "nodelifecycle" || controller == "node-lifecycle-controller"
}

func (cp *ControlPlane) run(c Command) (*Process, error) {
	p, err := StartProcess(c)
	if err == nil {
		cp.processes = append(cp.processes, p)
	}
	return p, err
}

func (cp *ControlPlane) startEtcd(ctx context.Context) (string, error) {
	clientAddr, clientErr := FreeAddr()
	peerAddr, peerErr := FreeAddr()
	if err := errors.Join(clientErr, peerErr); err != nil {
		return "", err
	}
	client, peer := "http://"+clientAddr, "http://"+peerAddr
	p, err := cp.run(Command{Program: "etcd", Args: []string{
		"--data-dir=" + cp.files.path("etcd"), "--unsafe-no-fsync", "--logger=zap", "--log-level=error",
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}, Env: []string{
		// An old etcd cannot be asked for its progress, and without news of it a watch
		// that names no version times out. An etcd that lacks this setting ignores it.
		"ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=1s",
	}})
	if err != nil {
		return "", err
	}
	return client, p.WaitHTTP(ctx, client+"/health")
}

func (cp *ControlPlane) startAPIServer(ctx context.Context, etcd string, opts ControlPlaneOptions) error {
	addr, err := FreeAddr()
	if err != nil {
		return err
	}
	names := []string{loopback}
	network := []string{
		"--bind-address=" + loopback, "--advertise-address=" + loopback, "--endpoint-reconciler-type=none",
		// Each of these relies on a controller that may not be running.
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
	}
	var env []string
	if opts.NodesReachAt != "" {
		// It calls webhooks and pods, which are in the private network.
		env = []string{"NO_PROXY=.svc,10.0.0.0/8," + loopback}
		names = append(names, opts.NodesReachAt, apiServiceAddress)
		network = []string{"--bind-address=0.0.0.0", "--advertise-address=" + opts.NodesReachAt, "--kubelet-preferred-address-types=InternalIP"}
	}
	if cp.cert, cp.key, err = newCertificate(names); err != nil {
		return err
	}
	token := rand.Text()
	if err := errors.Join(
		cp.files.write("cert.pem", cp.cert),
		cp.files.write("key.pem", cp.key),
		cp.files.write("tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		cp.files.write("audit.yaml", []byte(auditPolicy)),
	); err != nil {
		return err
	}
	key := cp.files.path("key.pem")
	cp.APIServer, err = cp.run(Command{Program: "kube-apiserver", Env: env, Args: slices.Concat([]string{
		"--etcd-servers=" + etcd, "--secure-port=" + portOf(addr),
		"--tls-cert-file=" + cp.files.path("cert.pem"), "--tls-private-key-file=" + key,
		"--token-auth-file=" + cp.files.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://" + addr, "--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
		"--service-cluster-ip-range=" + ServiceRange, "--allow-privileged",
		"--audit-policy-file=" + cp.files.path("audit.yaml"), "--audit-log-path=" + cp.files.path("audit.log"), "--audit-log-maxsize=4096",
	}, network, opts.APIServerArgs)})
	if err != nil {
		return err
	}
	if cp.Admin, err = cp.newUser("admin", "https://"+addr, token); err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(cp.Admin.Config)
	if err != nil {
		return err
	}
	return cp.APIServer.waitHTTP(ctx, client, cp.Admin.Config.Host+"/readyz")
}

// Kubectl runs kubectl as the administrator and returns its standard output.
// It serves for the kinds that the typed client does not know.
func (cp *ControlPlane) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	p, err := StartProcess(Command{
		Program: "kubectl", Args: args, Stdin: strings.NewReader(stdin),
		Env: []string{"KUBECONFIG=" + cp.Admin.Kubeconfig, "KUBECACHEDIR=" + cp.files.path("kubectl")},
	})
	if err != nil {
		return "", err
	}
	defer p.Kill()
	code, err := p.Wait(ctx)
	if err == nil && code != 0 {
		err = fmt.Errorf("kubectl %s: exit code %d: %s", strings.Join(args, " "), code, p.tail(30))
	}
	return p.Stdout(), err
}

// crashed describes the processes that have exited.
func (cp *ControlPlane) crashed() error {
	var errs []error
	for _, p := range cp.processes {
		if p.Exited() {
			errs = append(errs, fmt.Errorf("%s has exited:\n%s", p.name, p.tail(30)))
		}
	}
	return errors.Join(errs...)
}
