package engine

import (
	"errors"
	"fmt"
	"time"
)

// A step's context ends with one of these as its [context.Cause].
var (
	// ErrTimeout means that the step's time is up.
	ErrTimeout = errors.New("time is up")
	// ErrWithdrawn means that the event ended: the machine stays.
	ErrWithdrawn = errors.New("the event ended")
	// ErrLost means that the machine is gone.
	ErrLost = errors.New("the machine is gone")
	// ErrShutdown means that this process is leaving the run for another to resume.
	ErrShutdown = errors.New("shutting down")
)

// retryError carries an action's advice on trying again.
type retryError struct {
	error
	never bool
	after time.Duration
}

func (e retryError) Unwrap() error { return e.error }

// Permanent marks an error that trying again cannot cure. Every other error is retried.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return retryError{error: err, never: true}
}

// RetryAfter marks an error after which the next attempt must wait at least d.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return retryError{error: err, after: d}
}

// Retryable reports what [Permanent] and [RetryAfter] said of err.
func Retryable(err error) (retry bool, after time.Duration) {
	advice, _ := errors.AsType[retryError](err)
	return !advice.never, advice.after
}

// FieldError is a fault in one setting. Its path lets validation point at a
// line of the user's file. Report several with [errors.Join].
type FieldError struct {
	// Path is the keys and list indexes that lead to the setting, joined by
	// dots, as in "waves.0.selector". It is empty for the settings as a whole.
	Path    string
	Message string
	// Warning marks a setting that works, but probably not as its author meant.
	Warning bool
}

func (e *FieldError) Error() string {
	if e.Path == "" {
		return e.Message
	}
	return e.Path + ": " + e.Message
}

// Invalid returns a [FieldError] for the setting at path.
func Invalid(path, format string, args ...any) error {
	return &FieldError{Path: path, Message: fmt.Sprintf(format, args...)}
}

// FieldErrors takes apart an error from a Validate function, however it was joined.
func FieldErrors(err error) []FieldError {
	if err == nil {
		return nil
	}
	if joined, ok := errors.AsType[joinedError](err); ok {
		var all []FieldError
		for _, each := range joined.Unwrap() {
			all = append(all, FieldErrors(each)...)
		}
		return all
	}
	if field, ok := errors.AsType[*FieldError](err); ok {
		return []FieldError{*field}
	}
	return []FieldError{{Message: err.Error()}}
}

type joinedError interface {
	error
	Unwrap() []error
}
