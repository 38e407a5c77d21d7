// Package wire connects clients to stand-ins in memory, and makes stand-ins misbehave.
package wire

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// Transport answers every request from a handler, whatever its address, so it
// works in virtual time and nothing reaches a network.
type Transport struct{ Handler http.Handler }

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if r.Body == nil {
		r.Body = http.NoBody
	}
	defer func() { _ = r.Body.Close() }()
	recorder := httptest.NewRecorder()
	if r.Context().Err() == nil {
		t.Handler.ServeHTTP(recorder, r)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	response := recorder.Result()
	response.Request = r
	return response, nil
}

// Reply answers with a fixed status and body.
func Reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Hang never answers.
func Hang(_ http.ResponseWriter, r *http.Request) {
	// A server notices that the client has left only once the body is read.
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// Faults counts a stand-in's requests and overrides its answers. Its zero value is ready.
type Faults struct {
	mu        sync.Mutex
	overrides map[string]http.HandlerFunc
	requests  map[string]int
}

// Override answers for every path that ends in suffix. Nil gives the path back.
func (f *Faults) Override(suffix string, answer http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.overrides == nil {
		f.overrides = map[string]http.HandlerFunc{}
	}
	f.overrides[suffix] = answer
}

// Requests counts the requests so far whose path ends in suffix.
func (f *Faults) Requests(suffix string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	total := 0
	for path, n := range f.requests {
		if strings.HasSuffix(path, suffix) {
			total += n
		}
	}
	return total
}

// Intercept counts a request, and reports whether an override has answered it.
func (f *Faults) Intercept(w http.ResponseWriter, r *http.Request) bool {
	f.mu.Lock()
	if f.requests == nil {
		f.requests = map[string]int{}
	}
	f.requests[r.URL.Path]++
	var answer http.HandlerFunc
	for suffix, override := range f.overrides {
		if override != nil && strings.HasSuffix(r.URL.Path, suffix) {
			answer = override
		}
	}
	f.mu.Unlock()
	if answer != nil {
		answer(w, r)
	}
	return answer != nil
}
