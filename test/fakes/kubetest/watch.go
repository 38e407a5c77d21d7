package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

type watchEvent struct {
	Type   watch.EventType `json:"type"`
	Object runtime.Object  `json:"object"`
}

// stream is a watch's body. Its reader does the waiting, so it needs no goroutine.
type stream struct {
	cluster   *Cluster
	table     *table
	selection selection
	version   int64
	pending   []byte
	expired   bool

	ended, dropped <-chan struct{}
	timeout        <-chan time.Time
	cancel         context.CancelFunc
}

func (c *Cluster) watch(ctx context.Context, t *table, r Request) (io.ReadCloser, error) {
	selected, err := t.selection(r)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	s := &stream{cluster: c, table: t, selection: selected, ended: ctx.Done(), dropped: c.dropped, cancel: cancel}
	if limit, _ := strconv.ParseInt(r.Query.Get("timeoutSeconds"), 10, 64); limit > 0 {
		s.timeout = time.After(seconds(limit))
	}
	if s.version, _ = strconv.ParseInt(r.Query.Get("resourceVersion"), 10, 64); s.version == 0 {
		s.version = c.version
		for _, object := range t.selected(selected) {
			s.send(watch.Added, object)
		}
	}
	return s, nil
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.pending) == 0 {
		changed := s.catchUp()
		if len(s.pending) > 0 {
			break
		}
		if changed == nil {
			return 0, io.EOF
		}
		select {
		case <-changed:
		case <-s.dropped:
		case <-s.ended:
			return 0, io.EOF
		case <-s.timeout:
			return 0, io.EOF
		}
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *stream) Close() error {
	s.cancel()
	return nil
}

// catchUp queues what is new. It returns what to wait on for more, or nil if the watch is over.
func (s *stream) catchUp() <-chan struct{} {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	if s.expired || s.dropped != s.cluster.dropped {
		return nil
	}
	changes, err := s.table.since(s.version)
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		s.expired = true
		s.send(watch.Error, onTheWire(refusal.ErrStatus))
	}
	for _, ch := range changes {
		switch was, is := s.selection.has(ch.old), s.selection.has(ch.current); {
		case was && is:
			s.send(watch.Modified, ch.current)
		case is:
			s.send(watch.Added, ch.current)
		case was:
			last := clone(ch.old)
			last.SetResourceVersion(strconv.FormatInt(ch.version, 10))
			s.send(watch.Deleted, last)
		}
	}
	s.version = s.cluster.version
	return s.table.changed
}

func (s *stream) send(kind watch.EventType, object runtime.Object) {
	s.pending = append(append(s.pending, must(json.Marshal(watchEvent{kind, object}))...), '\n')
}
