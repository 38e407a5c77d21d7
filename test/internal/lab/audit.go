package lab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// Request is one call to the API server.
type Request struct {
	Time time.Time
	// Verb is Kubernetes' own: get, list, watch, create, update, patch or delete.
	Verb string
	// Resource includes any subresource, as in "pods/eviction". It is empty for paths such as /version.
	Resource        string
	Namespace, Name string
	URI             string
}

// Requests returns what a service account has asked of the API server so far.
// It reads the audit log, so nothing stands between the two.
func (cp *ControlPlane) Requests(user *User) ([]Request, error) {
	log, err := os.ReadFile(cp.files.path("audit.log"))
	if err != nil {
		return nil, fmt.Errorf("reading the audit log: %w", err)
	}
	var requests []Request
	marker := fmt.Appendf(nil, `"username":%q`, user.Name)
	for line := range bytes.Lines(log) {
		// The last line may be half written.
		if !bytes.Contains(line, marker) || !bytes.HasSuffix(line, []byte("\n")) {
			continue
		}
		var event struct {
			Verb, RequestURI         string
			RequestReceivedTimestamp time.Time
			ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		object := event.ObjectRef
		if object.Subresource != "" {
			object.Resource += "/" + object.Subresource
		}
		requests = append(requests, Request{
			Time: event.RequestReceivedTimestamp, Verb: event.Verb, URI: event.RequestURI,
			Resource: object.Resource, Namespace: object.Namespace, Name: object.Name,
		})
	}
	return requests, nil
}
