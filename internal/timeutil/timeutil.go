// Package timeutil sleeps, wakes, backs off, and compares times that may be unset.
package timeutil

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Backoff is the pause after so many failures in a row: 100 ms after the first, doubling up to the longest, less up to half as jitter.
func Backoff(failures int, longest time.Duration) time.Duration {
	pause := min(50*time.Millisecond<<min(max(failures, 0), 20), longest)
	return pause/2 + rand.N(pause/2)
}

// Earlier is zero only if both times are.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Later is zero only if both times are.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Wake ends a wait on a channel with room for one value, or the next wait. It never blocks.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
