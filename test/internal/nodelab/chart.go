//go:build linux

package nodelab

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/internal/placement"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// cloudEnv gives a handler dummy credentials, and points each cloud at its node's loopback, where only the node's own metadata answers.
var cloudEnv = []string{
	"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + MetadataURL, "AWS_ENDPOINT_URL=http://127.0.0.1:1", "AWS_REGION=" + lab.Region,
	"AWS_ACCESS_KEY_ID=lab-access-key", "AWS_SECRET_ACCESS_KEY=lab-secret-key",
	"GCE_METADATA_HOST=" + metadataAddress, "LASTCALL_AZURE_METADATA_ENDPOINT=http://127.0.0.1:1",
}

// ControllerOn returns the values that keep the controller on these nodes.
func ControllerOn(nodes ...*Node) string {
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return fmt.Sprintf(`{controller: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
		{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}}`, strings.Join(names, ","))
}

// Install installs or upgrades the chart, and waits until its pods are ready. To the values it adds only the image and
// an environment of NAME=value entries. Unless they say otherwise, the controller runs on the node that stays.
func (c *Cluster) Install(ctx context.Context, values string, env ...string) error {
	return c.install(ctx, chartOf(lab.Root(), tag), values, env)
}

// InstallReleased is [Cluster.Install] for the released commit's chart and program, which it builds and gives to the nodes.
func (c *Cluster) InstallReleased(ctx context.Context, values string, nodes ...*Node) error {
	const released = "released"
	checkout := filepath.Join(c.dir, released)
	build := exec.CommandContext(ctx, "sh", "-ec", `mkdir -p "$1"; hack/released.sh "$1"; cd "$1"; CGO_ENABLED=0 go build -buildvcs=false -ldflags='-s -w' -o lastcall ./cmd/lastcall`, "sh", checkout)
	build.Dir = lab.Root()
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the released commit, whose modules must have been downloaded: %w\n%s", err, output)
	}
	if err := c.addImage(registry+"lastcall:"+released, "/lastcall", map[string]string{"lastcall": filepath.Join(checkout, "lastcall")}, nodes); err != nil {
		return err
	}
	return c.install(ctx, chartOf(checkout, released), values, nil)
}

// InstallPublished is [Cluster.Install] for a chart in the [Registry], which names its own image.
func (c *Cluster) InstallPublished(ctx context.Context, chart, values string) error {
	return c.install(ctx, []string{"oci://" + chart, "--plain-http"}, values, nil)
}

// UpgradeReusingValues upgrades to a chart in the [Registry].
func (c *Cluster) UpgradeReusingValues(ctx context.Context, chart string) error {
	if err := c.helm(ctx, "", "upgrade", "--reuse-values", "lastcall", "oci://"+chart, "--plain-http"); err != nil {
		return err
	}
	return c.WaitForHandlers(ctx)
}

// chartOf returns helm's arguments for a checkout's chart, with an image that the nodes have been given.
func chartOf(checkout, tag string) []string {
	return []string{filepath.Join(checkout, "deploy", "chart"), "--set=image.repository=" + registry + "lastcall", "--set-string=image.tag=" + tag}
}

// Rollback returns to the chart's revision before this one.
func (c *Cluster) Rollback(ctx context.Context) error {
	if err := c.helm(ctx, "", "rollback", "lastcall"); err != nil {
		return err
	}
	return c.WaitForHandlers(ctx)
}

func (c *Cluster) install(ctx context.Context, chart []string, values string, env []string) error {
	var variables []corev1.EnvVar
	for _, entry := range slices.Concat(cloudEnv, env) {
		name, value, _ := strings.Cut(entry, "=")
		variables = slices.DeleteFunc(variables, func(v corev1.EnvVar) bool { return v.Name == name })
		variables = append(variables, corev1.EnvVar{Name: name, Value: value})
	}
	encoded, err := json.Marshal(variables)
	if err != nil {
		return err
	}
	pinned := filepath.Join(c.dir, "pinned.yaml")
	if err := os.WriteFile(pinned, []byte(ControllerOn(c.Stays)), 0o600); err != nil {
		return err
	}
	upgrade := []string{"upgrade", "--install", "--reset-values", "--values=" + pinned, "--values=-", "--set-json=env=" + string(encoded), "lastcall"}
	if err := c.helm(ctx, values, append(upgrade, chart...)...); err != nil {
		return err
	}
	return c.WaitForHandlers(ctx)
}

func (c *Cluster) helm(ctx context.Context, stdin string, args ...string) error {
	p, err := lab.StartProcess(lab.Command{
		Program: "helm", Stdin: strings.NewReader(stdin), Env: []string{"HOME=" + c.dir},
		Args: append(args, "--kubeconfig", c.Admin.Kubeconfig, "--namespace", lab.HandlerNamespace),
	})
	if err != nil {
		return err
	}
	if code, err := p.Wait(ctx); err != nil || code != 0 {
		return fmt.Errorf("helm %s failed: %s", args[0], p.Logs())
	}
	return nil
}

// Uninstall removes the chart.
func (c *Cluster) Uninstall(ctx context.Context) error {
	return c.helm(ctx, "", "uninstall", "lastcall", "--ignore-not-found")
}

// WaitForHandlers waits until the pods in the handlers' namespace are up to date and ready, with one on every node.
func (c *Cluster) WaitForHandlers(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "", "rollout", "status", "daemonset,deployment", "--namespace", lab.HandlerNamespace, "--timeout", lab.Patience.String()); err != nil {
		return err
	}
	return lab.Poll(ctx, func() error {
		pods, err := c.Client.Pods(lab.HandlerNamespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		nodes, err := c.Client.Nodes().List(ctx, metav1.ListOptions{})
		for _, node := range nodes {
			if !slices.ContainsFunc(pods, func(p *corev1.Pod) bool {
				return p.Spec.NodeName == node.Name && placement.Active(p) && placement.Ready(p)
			}) {
				return fmt.Errorf("%s has no handler that is ready", node.Name)
			}
		}
		return err
	})
}

// HandlerLogs returns what the handlers on the node have printed, in the runtime's format.
func (n *Node) HandlerLogs() string {
	paths, _ := filepath.Glob(filepath.Join(n.dir, "log", "pods", lab.HandlerNamespace+"_*", "*", "*.log"))
	var all strings.Builder
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		all.Write(text)
	}
	return all.String()
}

// Ctr runs containerd's client on the node, for what no kubelet would do to a container.
func (n *Node) Ctr(args ...string) error {
	return shell(fmt.Sprintf("nsenter --mount=/proc/%d/ns/mnt --pid=/proc/%[1]d/ns/pid_for_children ctr --namespace k8s.io %s", n.process.PID(), strings.Join(args, " ")))
}
