package lab

import (
	"context"
	"fmt"
	"testing"
	"time"
)

// Patience is how long a wait lasts before it fails. It is far more than any
// wait needs, because tests share a small machine and assert nothing of speed.
const Patience = 2 * time.Minute

// Poll calls check until it returns nil. When ctx ends first, or Patience
// passes and ctx has no deadline, the error holds the check's last complaint.
func Poll(ctx context.Context, check func() error) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Patience)
		defer cancel()
	}
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, context.Cause(ctx))
		case <-time.After(pause):
		}
	}
}

// Eventually waits until the condition holds; what says what is being waited for.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	Await(tb, func() error {
		if !condition() {
			return fmt.Errorf("waiting for %s", what)
		}
		return nil
	})
}

// Await waits until check returns nil, and fails with its last error otherwise.
func Await(tb testing.TB, check func() error) {
	tb.Helper()
	if err := Poll(tb.Context(), check); err != nil {
		tb.Fatal(err)
	}
}

// Consistently fails if the condition stops holding within the period. Prefer
// waiting for something that comes later, where there is such a thing.
func Consistently(tb testing.TB, what string, period time.Duration, condition func() bool) {
	tb.Helper()
	for end := time.Now().Add(period); ; time.Sleep(50 * time.Millisecond) {
		if !condition() {
			tb.Fatalf("no longer true: %s", what)
		}
		if time.Now().After(end) {
			return
		}
	}
}
