package e2e_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// No cluster DNS runs here. No Service may have an address on loopback either, so this one is another name for localhost.
func TestAgentAndItsPluginReachServicesByName(t *testing.T) {
	t.Parallel()
	r := newPluginRig(t)
	service := lab.NewService(r.Namespace, "local")
	service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"}
	_, err := r.Client.Services(r.Namespace).Create(t.Context(), service)
	lab.Check(t, err)
	// The last dot keeps this machine's search domains out of it.
	name := service.Name + "." + r.Namespace + "."
	byName := strings.NewReplacer("127.0.0.1", name).Replace

	r.hook.URL = byName(r.hook.URL)
	silences := lab.NewWebhook(t)
	silences.Always(lab.Reply{Status: 200, Body: `{"silenceID": "one"}`})
	r.start(fmt.Sprintf("command: [%q]", pluginProgram(t, "examples/alertmanager")),
		fmt.Sprintf("{name: silence, uses: p/silence, with: {url: %q}, continueOnError: true, retries: 0}", byName(silences.URL)),
		"OTEL_EXPORTER_OTLP_ENDPOINT="+byName(r.otlp.HTTPURL), "NO_PROXY=*")
	r.awaitReady()
	report := r.interrupt(2 * time.Minute)
	if len(silences.Calls()) == 0 {
		t.Errorf("the plugin did not reach its Service: %s", report.Steps["silence"].Error)
	}
	if report.Run.Outcome != engine.Success {
		t.Errorf("the run ended in %s", report.Run.Outcome)
	}
	lab.Eventually(t, "a span at the collector", func() bool { return len(r.otlp.Named("drain")) > 0 })
}

func TestServicesNamesResolveAsInClusterDNS(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	_, err := l.Kubectl(t.Context(), `
apiVersion: v1
kind: Service
metadata: {name: kafka}
spec: {clusterIP: None, ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kafka, labels: {kubernetes.io/service-name: kafka}}
addressType: IPv4
endpoints:
  - {addresses: [192.0.2.1], hostname: kafka-0}
  - {addresses: [192.0.2.2], hostname: kafka-1, conditions: {ready: true}}
  - {addresses: [192.0.2.3], hostname: kafka-2, conditions: {ready: false}}`, "create", "--namespace", l.Namespace, "-f", "-")
	lab.Check(t, err)
	web, err := l.Client.Services(l.Namespace).Create(t.Context(), lab.NewService(l.Namespace, "web"))
	lab.Check(t, err)
	const other = "no Service's name"
	for host, want := range map[string]string{
		web.Name:                              web.Spec.ClusterIP,
		web.Name + ".NS":                      web.Spec.ClusterIP,
		web.Name + ".NS.svc":                  web.Spec.ClusterIP,
		web.Name + ".NS.svc.cluster.local":    web.Spec.ClusterIP,
		web.Name + ".NS.svc.clusterset.local": other,
		"kafka.NS.svc":                        "192.0.2.1 192.0.2.2",
		"kafka-1.kafka.NS.svc":                "192.0.2.2",
		"kafka-2.kafka.NS.svc":                "",
		"nobody.NS":                           "",
		"compute.googleapis.com":              other,
	} {
		lab.Await(t, func() error {
			got := other
			if name, possible := kube.ParseServiceName(strings.ReplaceAll(host, "NS", l.Namespace), l.Namespace); possible {
				addresses, _ := l.Client.ResolveService(t.Context(), name)
				got = strings.Trim(fmt.Sprint(addresses), "[]")
			}
			if got != want {
				return fmt.Errorf("%s is %q, want %q", host, got, want)
			}
			return nil
		})
	}
}
