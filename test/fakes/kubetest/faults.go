package kubetest

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Interceptor sees a request before the server does, and may block or use the
// cluster. Nil lets the request through. An API error, such as one from
// [Status], is the reply; any other error breaks the connection.
type Interceptor func(ctx context.Context, r Request) error

// Intercept adds an interceptor until stop is called. Requests call it concurrently.
func (c *Cluster) Intercept(interceptor Interceptor) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interceptors = append(c.interceptors, &interceptor)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.interceptors = slices.DeleteFunc(c.interceptors, func(i *Interceptor) bool { return i == &interceptor })
	}
}

// Fail answers the requests that match a pattern of [Request.Is] with an error.
func (c *Cluster) Fail(pattern string, err error) (stop func()) {
	return c.Intercept(func(_ context.Context, r Request) error {
		if r.Is(pattern) {
			return err
		}
		return nil
	})
}

// Delay holds back the requests that match a pattern. With [Forever] they hang
// until their callers give up.
func (c *Cluster) Delay(pattern string, d time.Duration) (stop func()) {
	return c.Intercept(func(ctx context.Context, r Request) error {
		if !r.Is(pattern) {
			return nil
		}
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
}

// Outage drops the watches and answers every request with 503.
func (c *Cluster) Outage() (stop func()) {
	defer c.DropWatches()
	return c.Fail("", apierrors.NewServiceUnavailable("the API server is down"))
}

// Status is the plain API error for an HTTP status code.
func Status(code int) error {
	return apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "injected fault", 0, false)
}

// DropWatches ends every open watch.
func (c *Cluster) DropWatches() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.dropped)
	c.dropped = make(chan struct{})
}

// Compact forgets the past, so that a watch from any earlier version has expired.
func (c *Cluster) Compact() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tables {
		t.history, t.compacted = nil, c.version
	}
}

// Requests returns, in order of arrival, the requests that match a pattern of [Request.Is].
func (c *Cluster) Requests(pattern string) []Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.requests), func(r Request) bool { return !r.Is(pattern) })
}

func (c *Cluster) intercept(ctx context.Context, r Request) error {
	c.mu.Lock()
	c.requests = append(c.requests, r)
	interceptors := slices.Clone(c.interceptors)
	c.mu.Unlock()
	for _, interceptor := range interceptors {
		if err := (*interceptor)(ctx, r); err != nil {
			return err
		}
	}
	return ctx.Err()
}
