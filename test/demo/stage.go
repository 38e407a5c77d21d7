package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
)

// stage is a cluster with one busy node, and lastcall watching over it.
type stage struct {
	cluster   *lab.Cluster
	metadata  *imds.Server
	chat      *lab.Webhook
	collector *lab.Collector
	handler   *lab.Process
	// pods has the pods of each workload in the cast.
	pods   [][]*corev1.Pod
	budget *policyv1.PodDisruptionBudget

	dir, kubeconfig string
	cleanups        []func()
}

// set builds the stage. Close it even if that fails.
func (s *stage) set(ctx context.Context, realCluster bool) (err error) {
	binary, err := lab.Binary()
	if err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "lastcall-demo-"); err != nil {
		return err
	}
	s.atClose(func() { _ = os.RemoveAll(s.dir) })

	start := s.startInMemory
	if realCluster {
		start = s.startControlPlane
	}
	if err := start(ctx); err != nil {
		return err
	}
	node, err := s.fill(ctx)
	if err != nil {
		return err
	}
	s.metadata = imds.New(lab.InstanceID(node))
	if s.chat, err = lab.StartWebhook(); err != nil {
		return err
	}
	s.atClose(s.chat.Close)
	if s.collector, err = lab.StartCollector(); err != nil {
		return err
	}
	s.atClose(s.collector.Close)
	return s.startHandler(ctx, binary)
}

func (s *stage) atClose(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *stage) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *stage) serve(handler http.Handler) (url string) {
	server := httptest.NewServer(handler)
	s.atClose(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

func (s *stage) startInMemory(ctx context.Context) (err error) {
	api := kubetest.New()
	if s.cluster, err = lab.Attach(ctx, api.Config()); err != nil {
		return err
	}
	s.atClose(s.cluster.Close)
	s.kubeconfig = filepath.Join(s.dir, "kubeconfig")
	return os.WriteFile(s.kubeconfig, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: demo
contexts: [{name: demo, context: {cluster: demo}}]
clusters: [{name: demo, cluster: {server: %q}}]
`, s.serve(api)), 0o600)
}

func (s *stage) startControlPlane(ctx context.Context) error {
	plane, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{})
	if err != nil {
		return err
	}
	s.atClose(plane.Close)
	user, err := plane.NewUser(ctx)
	if err != nil {
		return err
	}
	s.cluster, s.kubeconfig = plane.Cluster, user.Kubeconfig
	return nil
}

func (s *stage) fill(ctx context.Context) (*corev1.Node, error) {
	nodes, err := s.cluster.CreateNodes(ctx, lab.NodeSpec{Name: nodeName, Labels: map[string]string{"role": "kafka"}})
	if err != nil {
		return nil, err
	}
	for _, w := range cast {
		if err := s.cluster.CreateNamespace(ctx, w.namespace); err != nil {
			return nil, err
		}
		pods, err := s.cluster.CreatePods(ctx, w.pods()...)
		if err != nil {
			return nil, err
		}
		s.pods = append(s.pods, pods)
	}
	s.budget, err = s.cluster.CreateBudget(ctx, guardedNamespace, guardedApp)
	return nodes[0], err
}

// startHandler runs lastcall in the lab's clean environment, so the user's cluster, cloud and collector are out of its reach.
func (s *stage) startHandler(ctx context.Context, binary string) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program, which is also the plugin: %w", err)
	}
	listen, err := lab.FreeAddr()
	if err != nil {
		return err
	}
	config := filepath.Join(s.dir, "pipeline.yaml")
	if err := os.WriteFile(config, []byte(pipeline), 0o600); err != nil {
		return err
	}
	s.handler, err = lab.StartProcess(lab.Command{
		Program: binary,
		Args:    []string{"run", "--config", config, "--kubeconfig", s.kubeconfig, "--node-name", nodeName, "--listen", listen, "--log-format", "json"},
		Env:     append(s.collector.Env(), "AWS_EC2_METADATA_SERVICE_ENDPOINT="+s.serve(s.metadata), "PLUGIN="+self, "CHAT_URL="+s.chat.URL),
	})
	if err != nil {
		return err
	}
	s.atClose(func() { s.stopHandler(ctx) })
	return s.handler.WaitHTTP(ctx, "http://"+listen+"/readyz")
}

// stopHandler lets lastcall shut down in order, so that it removes its plugin's socket.
func (s *stage) stopHandler(ctx context.Context) {
	await := func(limit time.Duration) {
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		_, _ = s.handler.Wait(brief) // If it is still there, it is told more firmly.
	}
	if ctx.Err() != nil {
		// Ctrl-C has reached it too, and a second signal would end it on the spot.
		await(2 * time.Second)
	}
	s.handler.Signal(syscall.SIGTERM)
	await(10 * time.Second)
	s.handler.Kill()
}
