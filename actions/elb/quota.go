package elb

import (
	"context"

	"golang.org/x/time/rate"
)

// quota keeps a process's calls to one API version at four fifths of the
// account's limits, so that the load balancer controllers can work too.
type quota struct {
	all, writes *rate.Limiter
	// reading lets one read at a time wait for a token, so that no write queues behind a scan.
	reading chan struct{}
}

func newQuota() quota {
	return quota{all: rate.NewLimiter(8, 32), writes: rate.NewLimiter(3.2, 16), reading: make(chan struct{}, 1)}
}

func (q quota) read(ctx context.Context) error {
	select {
	case q.reading <- struct{}{}:
		defer func() { <-q.reading }()
		return q.all.Wait(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (q quota) write(ctx context.Context) error {
	if err := q.writes.Wait(ctx); err != nil {
		return err
	}
	return q.all.Wait(ctx)
}
