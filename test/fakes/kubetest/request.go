package kubetest

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Request is one call to the API.
type Request struct {
	// Verb is get, list, watch, create, update, patch, delete or evict.
	Verb string
	// Resource is plural and in lower case, such as "pods".
	Resource, Subresource string
	Namespace, Name       string
	// User is the client's user agent.
	User        string
	Query       url.Values
	ContentType string
	Body        []byte
	Time        time.Time
}

// Is matches a pattern of up to three words, "VERB RESOURCE NAME", such as
// "patch nodes" or "evict pods web". A word that is missing or * matches anything.
func (r Request) Is(pattern string) bool {
	have := []string{r.Verb, r.Resource, r.Name}
	for i, word := range strings.Fields(pattern) {
		if word != "*" && word != have[i] {
			return false
		}
	}
	return true
}

func (r Request) String() string { return strings.TrimSpace(r.Verb + " " + r.Resource + " " + r.Name) }

func (r Request) manager() string {
	program, _, _ := strings.Cut(r.User, "/")
	return cmp.Or(r.Query.Get("fieldManager"), program)
}

func parse(in *http.Request) (r Request, err error) {
	r = Request{User: in.UserAgent(), Query: in.URL.Query(), ContentType: in.Header.Get("Content-Type"), Time: time.Now()}
	if in.Body != nil {
		r.Body, err = io.ReadAll(in.Body)
	}
	// The path is /api/VERSION/… or /apis/GROUP/VERSION/….
	parts := strings.Split(strings.Trim(in.URL.Path, "/"), "/")
	prefix := 2
	if parts[0] == "apis" {
		prefix = 3
	}
	parts = parts[min(prefix, len(parts)):]
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]

	switch {
	case r.Subresource == "eviction":
		r.Verb = "evict"
	case in.Method == http.MethodPost:
		r.Verb = "create"
	case in.Method == http.MethodPut:
		r.Verb = "update"
	case in.Method == http.MethodGet && r.Query.Get("watch") == "true":
		r.Verb = "watch"
	case in.Method == http.MethodGet && r.Name == "":
		r.Verb = "list"
	default:
		r.Verb = strings.ToLower(in.Method)
	}
	return r, err
}
