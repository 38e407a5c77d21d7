package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func riskOver(nodes int, what, unit string) measure {
	return measure{fmt.Sprintf("risk over %d Nodes and %d pods: %s", nodes, nodes*podsPerNode, what), unit}
}

// riskSizes are a fifth of the fleet, and all of it.
func riskSizes(fleet int) []int { return []int{max(fleet/5, 1), fleet} }

// risk fills one cluster in two stages. Its floor lists the same objects in pages of the same size, one kind after another, and keeps none.
func (b *bench) risk(ctx context.Context) error {
	cp, err := lab.StartControlPlane(ctx, lab.ControlPlaneOptions{History: true})
	if err != nil {
		return err
	}
	defer cp.Close()
	// The pods need no kubelet once they are ready, and its copy of each would double the memory.
	cp.Cluster.Close()
	filled := 0
	for _, nodes := range riskSizes(b.fleet) {
		for ; filled < nodes; filled += 10 {
			if err := fillTen(ctx, cp, filled/10); err != nil {
				return err
			}
		}
		for range b.storms {
			began := time.Now()
			if err := listCluster(ctx, cp); err != nil {
				return err
			}
			b.results.add(riskOver(nodes, "time", "s"), floor, time.Since(began).Seconds())
			if err := b.riskTrial(ctx, cp, nodes); err != nil {
				return err
			}
		}
	}
	return b.riskMetric(ctx, cp)
}

// fillTen adds ten nodes, and a namespace with 30 workloads that have a pod on each. Each has a Service, and every third a budget.
func fillTen(ctx context.Context, cp *lab.ControlPlane, index int) error {
	namespace := fmt.Sprint("team-", index)
	nodes, err := cp.CreateNodes(ctx, slices.Repeat([]lab.NodeSpec{{Realistic: true}}, 10)...)
	if err = errors.Join(err, cp.CreateNamespace(ctx, namespace)); err != nil {
		return err
	}
	var workloads errgroup.Group
	for i, spec := range fullNode(0) {
		workloads.Go(func() error {
			slice := &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Name: spec.App, Labels: map[string]string{discoveryv1.LabelServiceName: spec.App}}, AddressType: discoveryv1.AddressTypeIPv4,
			}
			for j, node := range nodes {
				spec.Namespace, spec.Node = namespace, node.Name
				pod, err := cp.Client.Pods(namespace).Create(ctx, lab.NewPod(spec))
				if err != nil {
					return err
				}
				pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
				if _, err := cp.Client.Pods(namespace).Update(ctx, pod, "status"); err != nil {
					return err
				}
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{fmt.Sprintf("10.0.%d.%d", i, j+1)}, NodeName: &node.Name, TargetRef: &corev1.ObjectReference{Name: pod.Name, UID: pod.UID},
				})
			}
			_, err := cp.Client.EndpointSlices(namespace).Create(ctx, slice)
			if err == nil && i%3 == 0 {
				_, err = cp.CreateBudget(ctx, namespace, spec.App)
			}
			return err
		})
	}
	return workloads.Wait()
}

func listCluster(ctx context.Context, cp *lab.ControlPlane) error {
	page := metav1.ListOptions{Limit: 5000}
	_, nodesErr := cp.Client.Nodes().Each(ctx, page, func(*corev1.Node) {})
	_, podsErr := cp.Client.Pods("").Each(ctx, page, func(*corev1.Pod) {})
	_, budgetsErr := cp.Client.Budgets("").Each(ctx, page, func(*policyv1.PodDisruptionBudget) {})
	_, slicesErr := cp.Client.EndpointSlices("").Each(ctx, page, func(*discoveryv1.EndpointSlice) {})
	return errors.Join(nodesErr, podsErr, budgetsErr, slicesErr)
}

func (b *bench) riskTrial(ctx context.Context, cp *lab.ControlPlane, nodes int) error {
	began := time.Now()
	p, err := lab.StartProcess(lab.Command{Program: b.binary, Args: []string{"risk"}, Env: []string{"KUBECONFIG=" + cp.Admin.Kubeconfig}})
	if err != nil {
		return err
	}
	defer p.Kill()
	var peak int64
	var cpu time.Duration
	for !p.Exited() && err == nil {
		usage, _ := p.Usage() // it fails once the process has ended
		peak, cpu, err = max(peak, usage.PeakRSS), max(cpu, usage.CPU), sleepUntil(ctx, time.Now().Add(20*time.Millisecond))
	}
	b.results.add(riskOver(nodes, "time", "s"), lastcall, time.Since(began).Seconds())
	b.results.add(riskOver(nodes, "CPU", "s"), lastcall, cpu.Seconds())
	b.results.add(riskOver(nodes, "peak resident", "MiB"), lastcall, mebibytes(peak))
	if want := fmt.Sprintf("%d forced, %d safe", nodes, 2*nodes); !strings.Contains(p.Stdout(), want) {
		return errors.Join(err, fmt.Errorf("risk does not say %q: %s", want, p.Logs()[max(len(p.Logs())-1000, 0):]))
	}
	return err
}

func (b *bench) riskMetric(ctx context.Context, cp *lab.ControlPlane) error {
	c := overSQS.open(nil)
	defer c.close()
	h, err := lab.StartHandler(ctx, lab.HandlerOptions{
		Binary: b.binary, Kubeconfig: cp.Admin.Kubeconfig, Env: c.env, Args: []string{"--risk-interval=10m"}, Config: fmt.Sprintf("sources: {sqs: {queueURL: %q}}", c.queueURL),
	})
	if err != nil {
		return err
	}
	defer h.Kill()
	err = lab.Poll(ctx, func() error {
		time.Sleep(time.Second)
		metrics, err := h.Metrics(ctx)
		if err == nil && metrics.Sum("lastcall_workloads_at_risk") == 0 {
			err = errors.New("the controller has not exported the metric")
		}
		return err
	})
	if err = errors.Join(err, sleepUntil(ctx, time.Now().Add(5*time.Second))); err != nil {
		return err
	}
	usage, err := h.Usage()
	b.results.add(riskOver(b.fleet, "the controller's peak resident", "MiB"), lastcall, mebibytes(usage.PeakRSS))
	b.results.add(riskOver(b.fleet, "the controller between two rounds", "MiB"), lastcall, mebibytes(usage.RSS))
	return err
}
