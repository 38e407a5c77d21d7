package handlers

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
)

// ReadOnly wraps a connection to the API server so that nothing can be changed through it.
func ReadOnly(config *rest.Config) {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return readOnly{next} })
}

type readOnly struct{ next http.RoundTripper }

func (r readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	asksForRights := strings.HasSuffix(path.Dir(request.URL.Path), "/apis/authorization.k8s.io/v1")
	if request.Method != http.MethodGet && !asksForRights && !isDryRunEviction(request) {
		return nil, fmt.Errorf("this command only reads, and so does not %s %s", request.Method, request.URL.Path)
	}
	return r.next.RoundTrip(request)
}

func isDryRunEviction(request *http.Request) bool {
	evicts, _ := regexp.MatchString(`/api/v1/namespaces/[^/]+/pods/[^/]+/eviction$`, request.URL.Path) // the pattern is valid
	return evicts && request.Method == http.MethodPost && request.URL.Query().Get("dryRun") == "All"
}
