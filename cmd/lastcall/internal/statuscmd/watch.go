package statuscmd

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runview"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
	"github.com/lastcall-dev/lastcall/internal/kube"
)

// deleted is the last state of a run whose Node, and record with it, is gone.
const deleted engine.RunState = "node-deleted"

// watcher prints the runs that differ from when they were last shown.
type watcher struct {
	status
	shown map[string][]runview.Run
	// faults holds the last warning about each Node, and under "" that about the watch.
	faults map[string]string
	stop   context.CancelCauseFunc
}

func (s status) watch(parent context.Context) error {
	first, err := s.read(parent)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	w := &watcher{status: s, shown: map[string][]runview.Run{}, faults: map[string]string{}, stop: stop}
	if !s.output.JSON() {
		s.print(first)
		fmt.Fprintln(s.out)
		for _, run := range first.Runs {
			w.shown[run.Node] = append(w.shown[run.Node], run)
		}
		for _, u := range first.Unreadable {
			w.faults[u.Node] = u.Error
		}
	}
	kube.Follow(ctx, s.client.Nodes(), kube.Named(s.node), kube.Follower[corev1.Node]{
		Strip:   func(node *corev1.Node) { node.Status, node.ManagedFields = corev1.NodeStatus{}, nil },
		Replace: w.replace,
		Update:  w.update,
		Delete:  func(node *corev1.Node) { w.remove(node.Name) },
		Health:  w.health,
	})
	if parent.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

func (w *watcher) replace(nodes []*corev1.Node) {
	for name := range w.shown {
		if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Name == name }) {
			w.remove(name)
		}
	}
	for _, node := range nodes {
		w.update(node)
	}
}

func (w *watcher) update(node *corev1.Node) {
	var r report
	r.add(node)
	for _, u := range r.Unreadable {
		w.warn(u.Node, u.Error)
	}
	for _, run := range r.Runs {
		if !slices.ContainsFunc(w.shown[node.Name], func(old runview.Run) bool { return w.same(old, run) }) {
			w.emit(run)
		}
	}
	if w.shown[node.Name] = r.Runs; len(r.Runs) == 0 {
		delete(w.shown, node.Name)
	}
}

func (w *watcher) same(a, b runview.Run) bool {
	if w.output.JSON() {
		return reflect.DeepEqual(a, b)
	}
	return a.ID == b.ID && a.Standing() == b.Standing() && detail(a) == detail(b) && a.Deadline.Equal(b.Deadline)
}

func (w *watcher) remove(name string) {
	for _, run := range w.shown[name] {
		if run.Ended.IsZero() {
			run.State, run.Detail = deleted, ""
			w.emit(run)
		}
	}
	delete(w.shown, name)
	delete(w.faults, name)
}

func (w *watcher) health(err error) {
	switch {
	case apierrors.IsForbidden(err):
		w.stop(fmt.Errorf("watching Nodes: %w", err))
	case err == nil:
		delete(w.faults, "")
	case w.faults[""] == "":
		w.warn("", "cannot watch Nodes, and will keep trying: "+err.Error())
	}
}

func (w *watcher) warn(about, text string) {
	if w.faults[about] != text {
		w.faults[about] = text
		fmt.Fprintln(w.errOut, "warning:", humanize.Plain(text))
	}
}

func (w *watcher) emit(run runview.Run) {
	var err error
	if w.output.JSON() {
		err = json.NewEncoder(w.out).Encode(run)
	} else {
		now, c := time.Now(), humanize.ColoursFor(w.out)
		line := fmt.Sprintf("%s  %s  %s  %s", c.Dim(now.Format(time.TimeOnly)), run.Node, run.Title(), runview.Paint(c, run.Outcome, run.Standing()))
		if left := run.Left(now); left != "-" {
			line += "  left: " + left
		}
		if run.TraceID != "" {
			line += "  trace: " + run.TraceID
		}
		if text := detail(run); text != "" {
			line += "  " + humanize.Plain(text)
		}
		_, err = fmt.Fprintln(w.out, line)
	}
	if err != nil {
		w.stop(err)
	}
}
