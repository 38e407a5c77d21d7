package history

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// Bounds say how many Terminations are kept, and for how long. A limit of zero turns the history off.
type Bounds struct {
	Limit int
	Age   time.Duration
}

const (
	// mostWaiting bounds the memory of a process that cannot reach the API server.
	mostWaiting = 1000
	mostTries   = 10
)

// Writer writes Terminations one at a time, from a goroutine of its own, so that no run waits for it.
type Writer struct {
	client *kube.Client
	log    *slog.Logger
	role   engine.Role
	bounds Bounds
	// busy reports whether any run is doing more than wait.
	busy func() bool
	wake chan struct{}
	// complaint is the last that was logged.
	complaint string

	mu sync.Mutex
	// waiting has the latest state of each run that is yet to be written, by name.
	waiting map[string]*entry
}

type entry struct {
	node engine.Node
	run  *engine.RunRecord
	due  time.Time
	// secondhand is from a deleted Node, whose record may be behind what the run's owner has written.
	secondhand bool
	tries      int
}

// NewWriter makes one that does nothing until it runs.
func NewWriter(client *kube.Client, log *slog.Logger, role engine.Role, bounds Bounds, busy func() bool) *Writer {
	return &Writer{client: client, log: log, role: role, bounds: bounds, busy: busy, wake: make(chan struct{}, 1), waiting: map[string]*entry{}}
}

// Observe takes one of the engine's reports, and does not block. An agent's machine may vanish, so it writes as it
// goes, once the evictions are under way. A controller writes only a run that has finished, or is taking long.
func (w *Writer) Observe(report engine.Report) {
	delay := time.Second
	switch finished := report.Kind == engine.RunFinished; {
	case finished && w.role == engine.Agent:
		delay = 0
	case !finished && w.role != engine.Agent:
		delay = time.Minute
	}
	if report.Record != nil {
		w.add(&entry{node: report.Node, run: report.Record, due: time.Now().Add(delay)})
	}
}

// NodeDeleted completes the Terminations of a Node's runs, of which an agent's may have died with the machine.
func (w *Writer) NodeDeleted(node *corev1.Node) {
	stored, _ := record.Read(node) // the store reports a record that cannot be read
	for _, run := range stored.Runs {
		if p := &run.Progress; p.Finished.IsZero() {
			if p.State, p.Finished = engine.StateFinished, time.Now().UTC(); p.Outcome == "" || p.Outcome == engine.Running {
				p.Outcome, p.Message = engine.Lost, "the Node was deleted before the run had finished"
			}
		}
		if run.Live() {
			w.add(&entry{node: record.NodeOf(node), run: &run, due: time.Now().Add(2 * time.Second), secondhand: true})
		}
	}
}

func (w *Writer) add(e *entry) {
	if w.bounds.Limit == 0 || e.run.Progress.Started.IsZero() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	name := nameOf(e.node, e.run)
	switch old := w.waiting[name]; {
	case old == nil && len(w.waiting) >= mostWaiting, old != nil && (e.tries > 0 || e.secondhand && !old.run.Progress.Finished.IsZero()):
		return
	case old != nil:
		e.due = timeutil.Earlier(e.due, old.due)
	}
	w.waiting[name] = e
	timeutil.Wake(w.wake)
}

// next takes out the entry that is due first, if that is by the given time, or else says when it is.
func (w *Writer) next(by time.Time) (first *entry, due time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.waiting {
		if first == nil || e.due.Before(first.due) {
			first, due = e, e.due
		}
	}
	if first == nil || due.After(by) {
		return nil, due
	}
	delete(w.waiting, nameOf(first.node, first.run))
	return first, due
}

// Run writes until ctx ends, and then for a moment more. An agent prunes only after a run has finished, since every node has one.
func (w *Writer) Run(ctx context.Context) {
	if w.bounds.Limit == 0 {
		return
	}
	last, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, stop) })
	var hourly <-chan time.Time
	if w.role != engine.Agent {
		hourly = time.Tick(time.Hour)
	}
	for ctx.Err() == nil {
		var alarm <-chan time.Time
		if due := w.writeDue(last, 0); !due.IsZero() {
			alarm = time.After(max(time.Until(due), 200*time.Millisecond))
		}
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-alarm:
		case <-hourly:
			w.complain(w.prune(ctx))
		}
	}
	w.writeDue(last, time.Hour)
}

// writeDue writes what is due within a time, and returns when the next entry is.
func (w *Writer) writeDue(ctx context.Context, within time.Duration) time.Time {
	const pruneEvery = 20
	for written := 0; ; {
		by := time.Now().Add(within)
		if w.role != engine.Agent && w.busy() {
			// In a storm, the API server's time is better spent on evictions.
			by = by.Add(-time.Minute)
		}
		e, due := w.next(by)
		if written > 0 && e == nil || written == pruneEvery {
			w.complain(w.prune(ctx))
			written = 0
		}
		if e == nil || ctx.Err() != nil {
			return due
		}
		err := w.write(ctx, e)
		w.complain(err)
		e.tries++
		switch {
		case err == nil && !e.run.Progress.Finished.IsZero():
			written++
		case err != nil && e.tries < mostTries && !errors.Is(err, ErrNotInstalled) && !apierrors.IsForbidden(err):
			e.due = time.Now().Add(timeutil.Backoff(e.tries+3, time.Minute))
			w.add(e)
		}
	}
}

func (w *Writer) write(ctx context.Context, e *entry) error {
	t := describe(e.node, e.run)
	if e.secondhand {
		stored, err := objects(w.client).Get(ctx, t.Metadata.Name)
		if err == nil && !stored.Spec.Finished.IsZero() {
			return nil
		} else if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	err := objects(w.client).Patch(ctx, t.Metadata.Name, types.ApplyPatchType, t)
	if apierrors.IsNotFound(err) {
		return ErrNotInstalled
	}
	return err
}

// prune deletes the oldest until the rest are within bounds. It leaves that to another process that is found to be at it.
func (w *Writer) prune(ctx context.Context) error {
	for limit := int64(1); ; limit = 20 {
		p, err := page(ctx, w.client, metav1.ListOptions{Limit: limit})
		if err != nil || len(p.Items) == 0 {
			return err
		}
		count := len(p.Items)
		if more := p.Metadata.RemainingItemCount; more != nil {
			count += int(*more)
		}
		for i, t := range p.Items {
			if count-i <= w.bounds.Limit && w.client.Now().Sub(t.Spec.Started) <= w.bounds.Age {
				return nil
			}
			if err := objects(w.client).Delete(ctx, t.Metadata.Name); apierrors.IsNotFound(err) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}
}

func (w *Writer) complain(err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	if kind := string(apierrors.ReasonForError(err)) + "."; kind != w.complaint {
		w.complaint = kind
		w.log.Warn("cannot keep the history, which no run depends on", "error", err)
	}
}
