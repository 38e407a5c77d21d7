package handlers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/builtin"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
)

func install(c *kubetest.Cluster, namespace, role, config string) {
	labels := map[string]string{"app.kubernetes.io/name": "lastcall", "app.kubernetes.io/component": role}
	kubetest.Add(c, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role, Labels: labels},
		Data:       map[string]string{"lastcall.yaml": config, "notes.txt": "not: [a configuration"},
	})
	c.AddPod("a", role, kubetest.InNamespace(namespace), func(pod *corev1.Pod) {
		pod.Labels, pod.Spec.ServiceAccountName = labels, "handler"
		pod.Spec.Containers = []corev1.Container{{Name: "lastcall", Args: []string{"run", "--lease-name=ours"}, Env: []corev1.EnvVar{{Name: "TEAM", Value: "storage"}}}}
	})
}

func find(t *testing.T, c *kubetest.Cluster, o Options) ([]*Handler, error) {
	app := cli.App{Wire: builtin.Wire}.With(&deps.Deps{Kube: c.Client()})
	o.Paths = new([]string)
	found, done, err := Find(t.Context(), app, o, []*corev1.Node{{Spec: corev1.NodeSpec{ProviderID: "gce://project/zone/vm"}}})
	if err == nil {
		t.Cleanup(done)
	}
	return found, err
}

func TestTheConfigurationThatIsUsedIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		installed []string
		forbidden bool
		options   Options
		want      string
	}{
		"none":             {want: "the shipped defaults for gce, since none is installed"},
		"agent first":      {installed: []string{"ops/controller", "ops/agent"}, want: "ConfigMap ops/agent; ConfigMap ops/controller"},
		"one role":         {installed: []string{"ops/controller", "ops/agent"}, options: Options{Role: engine.Controller}, want: "ConfigMap ops/controller"},
		"several":          {installed: []string{"ops/agent", "tenant/agent"}, want: "the agent has several configurations (ops/agent, tenant/agent): choose one with --namespace or --config"},
		"one namespace":    {installed: []string{"ops/agent", "tenant/agent"}, options: Options{Namespace: "ops"}, want: "ConfigMap ops/agent"},
		"no controller":    {options: Options{Role: engine.Controller}, want: "a controller has no default configuration, and none is installed: pass --config"},
		"may not look for": {installed: []string{"ops/agent"}, forbidden: true, want: "the shipped defaults for gce, since you may not list ConfigMaps to find an installed one (try --namespace or --config)"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := kubetest.New()
			for _, place := range c.installed {
				namespace, role, _ := strings.Cut(place, "/")
				install(cluster, namespace, role, "version: 1")
			}
			if c.forbidden {
				cluster.Fail("list configmaps", kubetest.Status(403))
			}
			found, err := find(t, cluster, c.options)
			var got []string
			if err != nil {
				got = append(got, err.Error())
			}
			for _, h := range found {
				if got = append(got, h.Origin); h.Config == nil {
					t.Error(h.Diagnostics)
				}
			}
			if text := strings.Join(got, "; "); text != c.want {
				t.Errorf("got %q, want %q", text, c.want)
			}
		})
	}
}

func TestInstalledConfigurationReachesNothingOnThisMachine(t *testing.T) {
	file, mark := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "started")
	if err := os.WriteFile(file, []byte("local-file"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("MINE", "local-variable")
	cluster := kubetest.New()
	install(cluster, "ops", "agent", `
plugins: {p: {command: [/bin/sh, -c, ': > `+mark+`']}}
pipelines:
  - name: spot
    events: [spot-interruption]
    steps: [{uses: webhook, with: {url: "http://127.0.0.1", body: "${TEAM} ${MINE} ${file:`+file+`}"}}, {uses: p/act}]
`)
	found, err := find(t, cluster, Options{})
	if err != nil || found[0].Config == nil {
		t.Fatal(err, found[0].Diagnostics)
	}
	h := found[0]
	settings, err := h.Pipelines[0].Steps[0].With(engine.Scope{})
	if want := "storage ${MINE} ${file:" + file + "}"; err != nil || !strings.Contains(string(settings.JSON), want) {
		t.Errorf("settings are %s (%v), want a body of %q", settings.JSON, err, want)
	}
	if _, err := os.Stat(mark); err == nil || !h.Unasked(h.Pipelines[0].Steps[1].Action) {
		t.Error("the plugin was started")
	}
	if h.Args.Lease != "ours" || h.Installed.ServiceAccount != "handler" {
		t.Errorf("the pod was read as %+v, account %q", h.Args, h.Installed.ServiceAccount)
	}
}

func TestRunArgumentsAreReadPastFlagsThatDoNotMatter(t *testing.T) {
	for line, want := range map[string]*RunArgs{
		"/usr/local/bin/lastcall run --listen :9746 -c /a --config=/b --dry-run": {Config: []string{"/a", "/b"}, Listen: ":9746", DryRun: true},
		"run --log-format=json --lease-name ours":                                {Lease: "ours", Listen: ":9746"},
		"sh -c run":       nil,
		"lastcall doctor": nil,
	} {
		got, ok := parseRunArgs(strings.Fields(line))
		if ok != (want != nil) || ok && !cmp.Equal(got, *want) {
			t.Errorf("%s: got %+v, %t", line, got, ok)
		}
	}
}

func TestReadOnlyConnectionRefusesToWrite(t *testing.T) {
	cluster := kubetest.New()
	cluster.AddNode("a")
	config := cluster.Config()
	ReadOnly(config)
	client, err := kube.New(config)
	if err != nil {
		t.Fatal(err)
	}
	if err := client.Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}); err == nil || cluster.Node("a") == nil {
		t.Errorf("the deletion went through: %v", err)
	}
	if err := client.Evict(t.Context(), "default", "web", metav1.DeleteOptions{}); err == nil || !strings.Contains(err.Error(), "only reads") {
		t.Errorf("an eviction that is no dry run got %v", err)
	}
	stop := cluster.Fail("list poddisruptionbudgets", kubetest.Status(503))
	_, first := client.Budgets("default").List(t.Context(), metav1.ListOptions{})
	stop()
	if _, second := client.Budgets("default").List(t.Context(), metav1.ListOptions{}); first == nil || second != nil {
		t.Errorf("a failed list must not be kept: got %v, then %v", first, second)
	}
}
