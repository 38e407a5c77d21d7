package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"
)

const maxBackoff = 5 * time.Second

// retry calls try until it succeeds, fails for good, has had its retries (nil
// for no limit), or ctx ends. It returns the last error that says something.
func retry(ctx context.Context, retries *int, try func(attempt int) error, retrying func(attempt int, err error)) error {
	var last error
	for attempt := 1; ; attempt++ {
		err := try(attempt)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			if last != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
				return last
			}
			return err
		}
		again, after := Retryable(err)
		if !again || retries != nil && attempt > *retries {
			return err
		}
		last = err
		retrying(attempt, err)
		if !sleep(ctx, max(after, backoff(attempt))) {
			return err
		}
	}
}

// backoff is the jittered pause after a number of failures in a row.
func backoff(failures int) time.Duration {
	pause := min(maxBackoff, 100*time.Millisecond<<min(failures-1, 10))
	return pause/2 + rand.N(pause/2)
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// settingsError marks a failure to render as permanent, unless a file could
// not be read: a mounted Secret may be in the middle of a rotation.
func settingsError(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	return Permanent(err)
}

// survive, when deferred, turns an action's panic into its step's failure.
func survive(err *error) {
	if p := recover(); p != nil {
		*err = Permanent(fmt.Errorf("the action panicked: %v", p))
	}
}
