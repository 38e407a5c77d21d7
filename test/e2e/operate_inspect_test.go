package e2e_test

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

func TestPlanNamesWhatWouldGoWrongAndWritesNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	pool := map[string]string{"pool": l.Namespace}
	calm, risky := l.Node(lab.NodeSpec{Labels: pool}), l.Node(lab.NodeSpec{Labels: pool})
	l.Pods(2, lab.PodSpec{Node: calm.Name})
	l.Pod(lab.PodSpec{Node: risky.Name, Name: "db-0", App: "db"})
	l.Pod(lab.PodSpec{Node: risky.Name, Name: "slow", Grace: 10 * time.Minute})
	l.Budget("db")
	user, hook := l.User(), lab.NewWebhook(t)
	env, config := []string{"HOOK=" + hook.URL + "/a-very-secret-path"}, "--config="+operateFile(t, notifyingSpot)

	plan := operate(t, user, env, "plan", risky.Name, operateSpot, config).exits(1, "deadline in 2m", "At risk",
		l.Namespace+"/db-0 is blocked by budget "+l.Namespace+"/db", l.Namespace+"/slow would have its grace period cut", risky.Name+": spot-interruption success")
	if strings.Contains(plan.Logs(), "a-very-secret-path") {
		t.Error("the plan shows the webhook's URL")
	}
	operate(t, user, env, "plan", calm.Name, operateSpot, config).exits(0, "Evict 2 pods", "Fits")
	operate(t, user, env, "plan", calm.Name, operateSpot, config, "--deadline=20s").exits(1, "2 grace periods would be cut")
	operate(t, user, nil, "plan", calm.Name, "--event=scheduled-maintenance", "-n", l.Namespace).exits(0, "the shipped defaults for aws", "until 30m before the deadline")
	operate(t, user, nil, "plan", calm.Name, "--event=spot", "-n", l.Namespace).exits(2, "must be one of spot-interruption")
	operate(t, user, env, "plan", "--all", "-l", "pool="+l.Namespace, operateSpot, config).exits(1, "2 nodes: 1 at-risk, 1 fits")

	var ranking struct {
		Nodes []struct {
			Node, Verdict string
			Budgets       []string
		}
	}
	operate(t, user, env, "plan", "--all", "-l", "pool="+l.Namespace, operateSpot, config, "-o", "json").exits(1).decode(&ranking)
	if n := ranking.Nodes; len(n) != 2 || n[0].Node != risky.Name || !slices.Equal(n[0].Budgets, []string{l.Namespace + "/db"}) || n[1].Verdict != "fits" {
		t.Errorf("ranking: %+v", n)
	}
	operateRequireReadOnly(t, l, user)
	if calls := hook.Calls(); len(calls) > 0 {
		t.Errorf("planning called the webhook: %+v", calls)
	}
}

const operateInstallation = `
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-agent
  namespace: NAMESPACE
  labels: {app.kubernetes.io/name: lastcall, app.kubernetes.io/component: agent}
  annotations: {lastcall.dev/service-account: lastcall-agent}
data:
  lastcall.yaml: |
    pipelines:
      - name: installed
        events: [spot-interruption]
        steps: [{uses: cordon}, {uses: drain}]
        finally: [{uses: webhook, with: {url: "${file:/secrets/url}"}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lastcall-agent, namespace: NAMESPACE}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAMESPACE}
subjects: [{kind: ServiceAccount, name: lastcall-agent, namespace: NAMESPACE}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAMESPACE}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
`

// operateRole has no rules yet.
const operateRole = `---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lastcall-agent, namespace: NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-agent}
subjects: [{kind: ServiceAccount, name: lastcall-agent, namespace: NAMESPACE}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lastcall-agent, namespace: NAMESPACE}
rules:
`

func TestDoctorsFixesMendTheInstalledHandlersPermissions(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	node, user := l.Node(lab.NodeSpec{}), l.User()
	manifest := strings.ReplaceAll(operateInstallation, "NAMESPACE", l.Namespace)
	apply := func() {
		_, err := l.Kubectl(t.Context(), manifest, "apply", "-f", "-")
		lab.Check(t, err)
	}
	apply()
	origin := "ConfigMap " + l.Namespace + "/lastcall-agent"
	operate(t, user, nil, "plan", node.Name, operateSpot, "-n", l.Namespace).exits(1, origin, "the agent has no pod")
	sick := operate(t, user, nil, "doctor", "-n", l.Namespace).exits(1, origin, "none is running", "may not create pods/eviction, for drain",
		"kubectl exec -n "+l.Namespace+" daemonset/lastcall-agent -- lastcall doctor")

	role := strings.ReplaceAll(operateRole, "NAMESPACE", l.Namespace)
	for line := range strings.Lines(sick.Stdout()) {
		if _, rule, ok := strings.Cut(line, "add to its ClusterRole: "); ok {
			manifest += "  - " + rule
		}
		if _, rule, ok := strings.Cut(line, "add to its Role in that namespace: "); ok {
			role += "  - " + rule
		}
	}
	manifest += role
	apply()
	l.Pod(lab.PodSpec{Node: node.Name, Owner: lab.DaemonSet, Labels: map[string]string{"app.kubernetes.io/name": "lastcall", "app.kubernetes.io/component": "agent"}})
	operate(t, user, nil, "plan", node.Name, operateSpot, "-n", l.Namespace).exits(0, origin, "installed, the agent's")
	account, err := l.ServiceAccount(t.Context(), l.Namespace, "lastcall-agent")
	lab.Check(t, err)
	imds, otlp := lab.NewEC2Mock(t, lab.InstanceID(node)), lab.NewCollector(t)
	config := "--config=" + operateFile(t, notifyingSpot)
	for _, collector := range [][]string{otlp.Env(), otlp.GRPCEnv()} {
		onNode := slices.Concat(imds.Env(), collector, []string{"NODE_NAME=" + node.Name, "POD_NAMESPACE=" + l.Namespace, "HOOK=http://127.0.0.1:1"})
		// The authorizer learns of new rules a moment after they are stored.
		lab.Await(t, func() error {
			doctor := operate(t, account, onNode, "doctor", config)
			if code, err := doctor.Wait(t.Context()); code != 0 || err != nil {
				return fmt.Errorf("exit status %d: %s", code, doctor.Logs())
			}
			doctor.exits(0, "ok    Kubernetes permissions", "ok    source imds", "accepts traces")
			return nil
		})
	}
	if spans := otlp.Spans(); len(spans) > 0 {
		t.Errorf("doctor left spans: %+v", spans)
	}
	broken := []string{"NODE_NAME=" + node.Name, "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1"}
	operate(t, account, broken, "doctor", config).exits(1, "fail  source imds", "AWS_EC2_METADATA_SERVICE_ENDPOINT may have changed", "and this is "+node.Name, "fail  collector", "the variable HOOK is not set")
	operateRequireReadOnly(t, l, user)
}

func TestDoctorAndPlanLookUpHooksWithCallsThatOnlyRead(t *testing.T) {
	t.Parallel()
	l, cloud := lab.New(t), standin.New()
	server := httptest.NewServer(cloud)
	t.Cleanup(server.Close)
	queue, nodes := cloud.AddQueue("lastcall", standin.QueueOptions{}), map[string]string{}
	for group, hooks := range map[string][]standin.Hook{
		"good":           {{Name: "drain", Timeout: 5 * time.Minute}},
		"short":          {{Name: "drain", Timeout: 30 * time.Second}},
		"crowded":        {{Name: "drain"}, {Name: "backup"}},
		"hookless":       nil,
		"managed":        {{Name: "Terminate-LC-Hook"}},
		"belongs to EKS": {{Name: "drain"}, {Name: "backup"}},
	} {
		node := l.Node(lab.NodeSpec{Labels: map[string]string{"pool": l.Namespace}})
		nodes[group] = node.Name
		cloud.AddGroup(standin.Group{Name: group, Hooks: hooks, Tags: map[string]string{"cluster": strings.TrimPrefix(group, "hookless")}, Instances: []string{lab.InstanceID(node)}})
		cloud.AddBalancer(standin.BalancerOptions{Name: strings.ReplaceAll(group, " ", "-")}).Register(lab.InstanceID(node))
	}
	env := standin.Env(server.URL)
	config := "--config=" + operateFile(t, fmt.Sprintf(`
sources: {sqs: {queueURL: %q, groupTag: cluster=good, nodeSelector: pool=%s}}
plugins: {absent: {command: [/nowhere/plugin]}}
pipelines:
  - name: scale-in
    events: [lifecycle-terminate]
    nodeSelector: pool=%[2]s
    timeout: 1h
    steps:
      - {uses: lifecycle.heartbeat, background: true}
      - {uses: elb.deregister}
      - {uses: absent/act, continueOnError: true}
      - {uses: drain}
      - {uses: lifecycle.complete}
`, queue.URL, l.Namespace))

	operate(t, l.Admin, env, "doctor", config).exits(1, "ok    source sqs", "ok    elb.deregister", "fail  plugins",
		"ok    terminate hook of group good: it holds an instance for 8h20m",
		"fail  terminate hook of group short: it holds an instance for 50m", "at least 36 seconds",
		"skip  terminate hook of group managed", "fail  terminate hook of group belongs to EKS",
		"fail  terminate hook of group crowded", "warn  terminate hook of group hookless", "warn  tag of group short")
	operate(t, l.Admin, env, "plan", nodes["good"], "--event=lifecycle-terminate", config).
		exits(0, "deadline in 8h20m", "Complete lifecycle hook drain of group good", "Plugins are left out")
	for _, call := range cloud.Calls("") {
		if !strings.HasPrefix(call.Action, "Describe") && !strings.HasPrefix(call.Action, "Get") {
			t.Errorf("a call that does not only read: %+v", call)
		}
	}

	cloud.Fail(standin.Fault{Action: "DescribeLifecycleHooks", Code: "AccessDenied"})
	operate(t, l.Admin, env, "doctor", config).exits(1, "fix: allow autoscaling:DescribeLifecycleHooks")
	operate(t, l.Admin, env, "plan", nodes["good"], "--event=lifecycle-terminate", config).exits(1, "Cannot tell", "autoscaling:DescribeLifecycleHooks")
}
