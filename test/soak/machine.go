package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	standin "github.com/lastcall-dev/lastcall/test/standin/aws"
)

// kind is a way to lose a machine.
type kind struct {
	name               string
	spot, hook, joined bool
	// refused says that its cordon is, so that its run must fail, and drain it all the same.
	refused bool
}

var (
	spot     = kind{name: "spot", spot: true, joined: true}
	scaleIn  = kind{name: "scale-in", hook: true, joined: true}
	both     = kind{name: "spot during a scale-in", spot: true, hook: true, joined: true}
	nodeless = kind{name: "scale-in with no Node", hook: true}
	refused  = kind{name: "spot with its cordon refused", spot: true, joined: true, refused: true}
	mix      = []kind{spot, spot, spot, refused, scaleIn, scaleIn, scaleIn, scaleIn, both, nodeless}
)

func (k kind) outcome() engine.Outcome {
	if k.refused {
		return engine.Failure
	}
	return engine.Success
}

func (k kind) events() (types []engine.EventType) {
	if k.spot {
		types = append(types, engine.SpotInterruption)
	}
	if k.hook {
		types = append(types, engine.LifecycleTerminate)
	}
	return types
}

const (
	spotNotice = 2 * time.Minute
	// patience bounds a machine's whole termination.
	patience = 4 * time.Minute
)

// machine is one termination: its script, which the seed decides, and its objects.
type machine struct {
	kind
	name, instance, group string
	// after is the time from the start of the round to the notice.
	after time.Duration
	// stopTimes has one entry for each pod. A budget holds the first for heldFor after the notice, if that is not zero.
	stopTimes []time.Duration
	heldFor   time.Duration
	// repeatAfter, if not zero, is when the notice is sent a second time.
	repeatAfter time.Duration

	pods   []*corev1.Pod
	budget *policyv1.PodDisruptionBudget

	noticed, opened time.Time
	// runs is the last that its Node recorded.
	runs []engine.RunRecord
}

func newMachine(r *rand.Rand, serial int, after time.Duration) *machine {
	m := &machine{kind: mix[r.IntN(len(mix))], name: fmt.Sprintf("node-%04d", serial), group: groupName(r.IntN(groups)), after: after}
	m.instance = lab.InstanceID(lab.NewNode(lab.NodeSpec{Name: m.name}))
	if r.IntN(4) == 0 {
		m.repeatAfter = between(r, time.Millisecond, 3*time.Second)
	}
	if !m.joined {
		return m
	}
	for range 2 + r.IntN(4) {
		m.stopTimes = append(m.stopTimes, between(r, 200*time.Millisecond, 1500*time.Millisecond))
	}
	if r.IntN(5) == 0 {
		m.heldFor = between(r, time.Second, 6*time.Second)
	}
	return m
}

func (m *machine) create(ctx context.Context, w *world) (err error) {
	w.cloud.AddInstances(m.group, m.instance)
	if !m.joined {
		return nil
	}
	node := lab.NodeSpec{Name: m.name}
	if m.refused {
		node.Labels = map[string]string{neverCordoned: ""}
	}
	if _, err := w.plane.CreateNodes(ctx, node); err != nil {
		return err
	}
	var pods []lab.PodSpec
	for i, stopTime := range m.stopTimes {
		name := fmt.Sprintf("%s-pod-%d", m.name, i)
		pods = append(pods, lab.PodSpec{Name: name, App: name, Node: m.name, StopTime: stopTime, Grace: 10 * time.Second})
	}
	if m.pods, err = w.plane.CreatePods(ctx, pods...); err != nil || m.heldFor == 0 {
		return err
	}
	m.budget, err = w.plane.CreateBudget(ctx, metav1.NamespaceDefault, pods[0].App)
	return err
}

// terminate plays the cloud and the cluster, from the notice until the Node is deleted.
// It fails only if it cannot play its part: the verdict on lastcall comes later.
func (m *machine) terminate(ctx context.Context, w *world) error {
	m.noticed = time.Now()
	notice := m.announce(w)
	w.notices.add(notice)
	if m.repeatAfter > 0 {
		time.AfterFunc(m.repeatAfter, func() { w.queue.Send(standin.SNS(notice)) })
	}
	waiting, cancel := context.WithDeadline(ctx, m.noticed.Add(patience))
	defer cancel()
	if m.budget != nil {
		pause(waiting, m.heldFor)
		m.opened = time.Now()
		m.keepBudgetOpen(waiting, w)
	}
	for !m.over(w) && waiting.Err() == nil {
		pause(waiting, 250*time.Millisecond)
	}
	w.queue.Send(standin.StateChange(m.instance, "terminated"))
	if !m.joined {
		return nil
	}
	w.deleting.RLock()
	defer w.deleting.RUnlock()
	return lab.Poll(ctx, func() error {
		err := absentIsFine(w.plane.Client.Nodes().Delete(ctx, m.name, metav1.DeleteOptions{}))
		if m.budget != nil {
			err = errors.Join(err, absentIsFine(w.plane.Client.Budgets(m.budget.Namespace).Delete(ctx, m.budget.Name, metav1.DeleteOptions{})))
		}
		return err
	})
}

// keepBudgetOpen plays the disruption controller until the pod is stopping. The API server debits a
// budget before it deletes the pod, so an eviction that is cut short between the two must be refunded.
func (m *machine) keepBudgetOpen(ctx context.Context, w *world) {
	for ; ctx.Err() == nil && w.plane.Kubelet.Fate(m.pods[0]).Signalled.IsZero(); pause(ctx, 2*time.Second) {
		budget, err := w.plane.Client.Budgets(m.budget.Namespace).Get(ctx, m.budget.Name)
		if err == nil && budget.Status.DisruptionsAllowed == 0 {
			err = w.plane.AllowEvictions(ctx, budget, 1)
			w.diary.Info("budget opened", "node", m.name, "debited", len(budget.Status.DisruptedPods))
		}
		if err != nil {
			w.diary.Warn("cannot open the budget yet", "node", m.name, "error", err)
		}
	}
}

func absentIsFine(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// announce sends the machine's notices, and returns one of them.
func (m *machine) announce(w *world) (notice string) {
	if m.hook {
		w.cloud.Terminate(m.instance)
		hook := w.cloud.Actions(m.instance)[0]
		notice = standin.Lifecycle{Instance: m.instance, Group: m.group, Hook: hook.Hook, Token: hook.Token}.Direct()
	}
	if m.spot {
		notice = standin.Spot(m.instance, "terminate")
		w.queue.Send(notice)
	}
	return notice
}

// over reports whether the hook has let go, and the Node records the end of each run.
func (m *machine) over(w *world) bool {
	if node := w.nodes.Get(m.name); node != nil {
		// A record that cannot be read has no runs, which the verdict reports.
		stored, _ := record.Read(node)
		m.runs = stored.Runs
	}
	if m.hook && w.cloud.State(m.instance) != "Terminated" {
		return false
	}
	if !m.joined {
		// Only the webhook can tell that such a run is over.
		return slices.ContainsFunc(w.reports(), func(r report) bool { return r.Instance == m.instance })
	}
	return len(m.runs) >= len(m.events()) && !slices.ContainsFunc(m.runs, func(run engine.RunRecord) bool { return run.Progress.Finished.IsZero() })
}

// junk is what else turns up in a queue. None of it may start a run or stay for ever.
var junk = []string{
	"not JSON",
	`{"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": 7}}`,
	standin.SNS("{"),
	standin.HookTest(groupName(0)),
	standin.Spot("i-0fffffffffffffff0", "terminate"),
}
