package telemetry

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

// LogQueue stands between a logger and its output, so that no run waits for
// whoever reads the log. Lines that do not fit in the queue are dropped.
type LogQueue struct {
	out     io.Writer
	lines   chan []byte
	dropped atomic.Int64
	closing chan struct{}
	done    chan struct{}
}

// NewLogQueue makes a queue that keeps what it is given until [LogQueue.Start].
func NewLogQueue(out io.Writer) *LogQueue {
	const mostLines = 4096
	return &LogQueue{out: out, lines: make(chan []byte, mostLines), closing: make(chan struct{}), done: make(chan struct{})}
}

func (q *LogQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

// Start writes lines until stop is called, which gives the last ones a second.
// Once the output has caught up, dropped is told how many lines it missed.
func (q *LogQueue) Start(dropped func(lines int64)) (stop func()) {
	go func() {
		defer close(q.done)
		for {
			select {
			case line := <-q.lines:
				_, _ = q.out.Write(line) // there is nowhere to report that the log is broken
				if len(q.lines) == 0 && q.dropped.Load() > 0 {
					dropped(q.dropped.Swap(0))
				}
			case <-q.closing:
				if len(q.lines) == 0 {
					return
				}
			}
		}
	}()
	return func() {
		close(q.closing)
		select {
		case <-q.done:
		case <-time.After(time.Second):
		}
	}
}
