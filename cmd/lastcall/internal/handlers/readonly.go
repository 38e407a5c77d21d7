package handlers

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
)

// ReadOnly wraps a connection to the API server so that nothing can be changed
// through it. It also reads each list of budgets, Deployments or EndpointSlices only once: the
// plans of hundreds of nodes all ask for the same few.
func ReadOnly(next http.RoundTripper) http.RoundTripper {
	return &readOnly{next: next, lists: map[string]func() (stored, error){}}
}

// OnlyReading is [ReadOnly] for a command that asks for no list twice, and so keeps none.
func OnlyReading(next http.RoundTripper) http.RoundTripper { return &readOnly{next: next} }

type readOnly struct {
	next  http.RoundTripper
	mu    sync.Mutex
	lists map[string]func() (stored, error)
}

type stored struct {
	response http.Response
	body     []byte
}

func (r *readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	resource, query := path.Base(request.URL.Path), request.URL.Query()
	switch {
	case request.Method != http.MethodGet && !strings.HasSuffix(path.Dir(request.URL.Path), "/apis/authorization.k8s.io/v1"):
		return nil, fmt.Errorf("this command only reads, and so does not %s %s", request.Method, request.URL.Path)
	case resource != "poddisruptionbudgets" && resource != "deployments" && resource != "endpointslices" || query.Has("watch") || r.lists == nil:
		return r.next.RoundTrip(request)
	}
	key := request.URL.String()
	r.mu.Lock()
	if r.lists[key] == nil {
		r.lists[key] = sync.OnceValues(func() (stored, error) { return r.fetch(request) })
	}
	list := r.lists[key]
	r.mu.Unlock()

	s, err := list()
	if err != nil || s.response.StatusCode != http.StatusOK {
		r.mu.Lock()
		delete(r.lists, key)
		r.mu.Unlock()
	}
	if err != nil {
		return nil, err
	}
	s.response.Request, s.response.Body = request, io.NopCloser(bytes.NewReader(s.body))
	return &s.response, nil
}

func (r *readOnly) fetch(request *http.Request) (stored, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil {
		return stored{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return stored{*response, body}, err
}
