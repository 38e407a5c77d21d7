package deploy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// redirectWebhooks gives the webhooks an address on loopback, since no Service works here.
func redirectWebhooks(t *testing.T, l *lab.Lab, installed objects) string {
	address, err := lab.FreeAddr()
	lab.Check(t, err)
	for _, o := range installed {
		if strings.HasSuffix(o.Kind, "WebhookConfiguration") {
			patch := fmt.Sprintf(`[{"op": "replace", "path": "/webhooks/0/clientConfig", "value": {"url": "https://%s"}}]`, address)
			_, err := l.Kubectl(t.Context(), "", "patch", o.Kind, o.Metadata.Name, "--type=json", "--patch", patch)
			lab.Check(t, err)
		}
	}
	return address
}

// wantWebhooksServed runs the controller as it was installed.
func wantWebhooksServed(t *testing.T, l *lab.Lab, installed objects) {
	account, err := l.ServiceAccount(t.Context(), lab.HandlerNamespace, installed.pod(t, "controller").Spec.ServiceAccountName)
	lab.Check(t, err)
	wantWebhooksConfined(t, l, account)
	h := pod{webhook: redirectWebhooks(t, l, installed)}.start(t, l, installed, "controller")
	lab.Check(t, h.WaitHTTP(t.Context(), h.URL+"/readyz"))

	config := write(t, t.TempDir()+"/lastcall.yaml", installed.config(t, "controller"))
	for _, args := range [][]string{
		{"doctor", "--kubeconfig", l.Admin.Kubeconfig, "--role=controller"},
		{"doctor", "--kubeconfig", account.Kubeconfig, "--config", config},
	} {
		lab.Await(t, func() error {
			p, _ := attempt(t, lab.Command{Program: binary(t), Args: args})
			if !strings.Contains(p.Stdout(), "a dry-run eviction has reached its webhook") {
				return fmt.Errorf("%q says:\n%s", args, p.Logs())
			}
			return nil
		})
	}
	wantHooksOnlyWithTheLabel(t, l)
	wantHooksInAllButTheSystemsNamespaces(t, l)
}

// wantWebhooksConfined makes only dry runs.
func wantWebhooksConfined(t *testing.T, l *lab.Lab, account *lab.User) {
	for _, kind := range []string{"validatingwebhookconfiguration", "mutatingwebhookconfiguration"} {
		try := func(operation string) error {
			_, err := l.Kubectl(t.Context(), "", "patch", kind, "lastcall-controller", "--as", account.Name, "--dry-run=server", "--type=json", "--patch", "["+operation+"]")
			return err
		}
		for _, operation := range []string{
			`{"op": "add", "path": "/webhooks/0/rules/0/resources/-", "value": "secrets"}`,
			`{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Fail"}`,
			`{"op": "add", "path": "/webhooks/0/namespaceSelector", "value": {"matchLabels": {"a": "b"}}}`,
			`{"op": "add", "path": "/webhooks/0/clientConfig/service/name", "value": "other"}`,
			`{"op": "add", "path": "/webhooks/0/clientConfig", "value": {"url": "https://127.0.0.1:1"}}`,
			`{"op": "remove", "path": "/webhooks/0/rules"}`,
			`{"op": "copy", "from": "/webhooks/0", "path": "/webhooks/1"}, {"op": "add", "path": "/webhooks/1/name", "value": "second.lastcall.dev"}`,
		} {
			lab.Await(t, func() error {
				if err := try(operation); err == nil || !strings.Contains(err.Error(), "may change only the caBundle and the path") {
					return fmt.Errorf("%s on the %s got: %w", operation, kind, err)
				}
				return nil
			})
		}
		lab.Check(t, try(`{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "YQ=="}, {"op": "add", "path": "/webhooks/0/clientConfig/service/path", "value": "/a/b"}`))
	}
}

// getsHook reports whether a pod behind a Service gets a hook in the namespace.
func getsHook(t *testing.T, l *lab.Lab, namespace string) bool {
	_, err := l.Client.Services(namespace).Create(t.Context(), lab.NewService(namespace, "web"))
	if !apierrors.IsAlreadyExists(err) {
		lab.Check(t, err)
	}
	return l.Pod(lab.PodSpec{App: "web", Namespace: namespace}).Spec.Containers[0].Lifecycle != nil
}

func labelNamespace(t *testing.T, l *lab.Lab, value string) {
	_, err := l.Kubectl(t.Context(), "", "label", "--overwrite", "namespace", l.Namespace, "lastcall.dev/prestop="+value)
	lab.Check(t, err)
}

// wantHooksOnlyWithTheLabel needs a controller that serves.
func wantHooksOnlyWithTheLabel(t *testing.T, l *lab.Lab) {
	calls := func() float64 {
		metrics, err := l.Metrics(t.Context())
		lab.Check(t, err)
		return metrics.Sum("apiserver_admission_webhook_admission_duration_seconds_count", "name", "prestop.lastcall.dev")
	}
	if getsHook(t, l, l.Namespace) || calls() > 0 {
		t.Error("with no namespace labelled, a pod was changed or the webhook was called")
	}
	labelNamespace(t, l, "enabled")
	lab.Eventually(t, "a pod to get a hook", func() bool { return getsHook(t, l, l.Namespace) })
	if calls() == 0 {
		t.Error("the API server does not count the calls")
	}
}

// wantHooksInAllButTheSystemsNamespaces changes the manifest's webhook to that of preStop: all.
func wantHooksInAllButTheSystemsNamespaces(t *testing.T, l *lab.Lab) {
	all := render(t, "preStop: all").get(t, "MutatingWebhookConfiguration", "controller")
	patch := fmt.Sprintf(`[{"op": "replace", "path": "/webhooks/0/namespaceSelector", "value": %s}]`, all.Webhooks[0].NamespaceSelector)
	_, err := l.Kubectl(t.Context(), "", "patch", all.Kind, all.Metadata.Name, "--type=json", "--patch", patch)
	lab.Check(t, err)
	lab.Eventually(t, "a pod to get a hook", func() bool { return getsHook(t, l, "default") })
	labelNamespace(t, l, "disabled")
	lab.Eventually(t, "the namespace to opt out", func() bool { return !getsHook(t, l, l.Namespace) })
	for _, namespace := range []string{"kube-system", lab.HandlerNamespace} {
		if getsHook(t, l, namespace) {
			t.Errorf("a pod in %s got a hook", namespace)
		}
	}
}

func TestPreStopWebhookIsInstalledOnlyWhereItCanWork(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		values, version string
		want            bool
	}{
		{"", "1.30.0", true},
		{"preStop: null", "1.34.0", true},
		{"preStop: all", "1.29.9", false},
		{"preStop: none", "1.34.0", false},
		{"assistDrains: false", "1.34.0", false},
		{"{preStop: all, dryRun: true}", "1.34.0", false},
	} {
		rendered := decode(t, succeed(t, helm(t, c.values, "template", "--kube-version="+c.version, "lastcall")))
		_, installed := rendered.find("MutatingWebhookConfiguration", "")
		role, _ := rendered.find("ClusterRole", "controller")
		mayPatch := slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
			return rule.Resources[0] == "mutatingwebhookconfigurations" && slices.Contains(rule.Verbs, "patch")
		})
		if installed != c.want || mayPatch != c.want {
			t.Errorf("with %q on %s, it is installed: %t, and may be patched: %t", c.values, c.version, installed, mayPatch)
		}
	}
}
