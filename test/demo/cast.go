package main

import (
	_ "embed"
	"time"

	"github.com/lastcall-dev/lastcall/test/fakes/kubetest"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

//go:embed pipeline.yaml
var pipeline string

const (
	nodeName = "ip-10-0-4-17"
	// The guarded app has a budget, which opens this long after it first holds a pod back.
	guardedNamespace, guardedApp = "shop", "checkout"
	budgetOpensAfter             = 3 * time.Second
)

// workload is an app's pods on the node.
type workload struct {
	namespace, app string
	suffixes       []string
	owner          lab.Owner
	// stopTime is how long a pod takes to exit after SIGTERM.
	stopTime time.Duration
	remark   string
}

var cast = []workload{
	{"shop", "web", []string{"4xkqz", "8hn2m", "c7wpl", "tz95d"}, lab.ReplicaSet, 900 * time.Millisecond, ""},
	{"data", "kafka", []string{"2"}, lab.StatefulSet, 1700 * time.Millisecond, "leads partitions"},
	{guardedNamespace, guardedApp, []string{"m6v2r"}, lab.ReplicaSet, time.Second, "its disruption budget allows no eviction yet"},
	{"logging", "fluent-bit", []string{"qw8xn"}, lab.DaemonSet, 700 * time.Millisecond, "must ship the apps' last lines"},
	{"kube-system", "coredns", []string{"j5b7k"}, lab.ReplicaSet, 600 * time.Millisecond, "must outlast everyone who uses DNS"},
	{"kube-system", "kube-proxy", []string{"d2s9f"}, lab.DaemonSet, time.Second, "a DaemonSet that no wave names, so it stays"},
}

func (w workload) name() string { return w.namespace + "/" + w.app }

func (w workload) pods() (specs []lab.PodSpec) {
	for _, suffix := range w.suffixes {
		specs = append(specs, lab.PodSpec{
			Name: w.app + "-" + suffix, Namespace: w.namespace, Node: nodeName, App: w.app, Owner: w.owner, StopTime: w.stopTime,
			// The in-memory cluster has a kubelet of its own, which must be as patient as the lab's.
			Edit: kubetest.Shutdown(w.stopTime),
		})
	}
	return specs
}
