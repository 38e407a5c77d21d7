// Package clock waits for a time, and compares times that may be unset.
package clock

import (
	"context"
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
