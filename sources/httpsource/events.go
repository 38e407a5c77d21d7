package httpsource

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/nodescan"
)

// notice is the body of POST /v1/events.
type notice struct {
	Type        engine.EventType  `json:"type"`
	Node        string            `json:"node"`
	ID          string            `json:"id"`
	Deadline    string            `json:"deadline"`
	Description string            `json:"description"`
	Attributes  map[string]string `json:"attributes"`
	Withdrawn   bool              `json:"withdrawn"`

	// takesBack chooses the notices that a withdrawal ends. final says that they cannot come again.
	takesBack func(id string) bool
	final     bool
}

func (s *source) takeEvent(ctx context.Context, body []byte) (string, *refusal) {
	var n notice
	// PowerShell saves a byte order mark.
	decoder := json.NewDecoder(transform.NewReader(bytes.NewReader(body), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&n)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return "", refuse(http.StatusBadRequest, "%s cannot be a JSON %s", wrong.Field, wrong.Value)
	} else if err != nil {
		return "", refuse(http.StatusBadRequest, `the body must be one JSON object, such as {"type": "gpu-fault", "node": "worker-1"}: %s`, strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return "", refuse(http.StatusBadRequest, "the body has more than one JSON object")
	}
	n.takesBack = func(id string) bool { return n.ID == "" || id == n.ID }
	return s.record(ctx, n)
}

// record returns once the notice is on its Node.
func (s *source) record(ctx context.Context, n notice) (string, *refusal) {
	event, refused := s.event(ctx, n)
	if refused != nil {
		return "", refused
	}
	var err error
	result := engine.ReportKind("withdrawn")
	if n.Withdrawn {
		err = s.deps.Notices.Withdraw(ctx, n.Node, event, n.takesBack, !n.final)
	} else {
		result, err = s.deps.Notices.Notify(ctx, n.Node, event)
	}
	switch sink := s.sink.Load(); {
	case err != nil:
		s.deps.Log.Warn("cannot record an event", "node", n.Node, "event", n.Type, "error", err)
		return "", refuse(http.StatusServiceUnavailable, "the event could not be recorded; send it again: %v", err)
	case result == engine.EventUnmatched:
		return "", refuse(http.StatusBadRequest, "no pipeline handles this %s event on node %s", n.Type, n.Node)
	case result == engine.EventStale:
		return "", refuse(http.StatusBadRequest, "node %s is alive long after this deadline", n.Node)
	case s.deps.DryRun && sink != nil && n.Withdrawn:
		(*sink).Withdraw(event)
	case s.deps.DryRun && sink != nil:
		(*sink).Notify(event)
	}
	return string(result), nil
}

func (s *source) event(ctx context.Context, n notice) (event engine.Event, refused *refusal) {
	switch {
	case n.Type == "" || n.Node == "":
		return event, refuse(http.StatusBadRequest, "an event needs a type and a node")
	case !n.Type.Properties().Open && !s.deps.Notices.Declared(n.Type):
		return event, refuse(http.StatusBadRequest, "the type %.70q is neither declared under eventTypes, nor a built-in one that this source may raise", n.Type)
	}
	node := s.deps.Nodes.Get(n.Node)
	if node == nil && len(validation.IsDNS1123Subdomain(n.Node)) == 0 {
		var err error
		if node, err = s.deps.Nodes.Reread(ctx, n.Node); err != nil {
			return event, refuse(http.StatusServiceUnavailable, "the event could not be recorded; send it again: reading node %s: %v", n.Node, err)
		}
	}
	if node == nil {
		return event, refuse(http.StatusNotFound, "there is no node %.260q", n.Node)
	}
	if !s.selector.Matches(labels.Set(node.Labels)) {
		return event, refuse(http.StatusNotFound, "node %s does not match the source's nodeSelector", n.Node)
	}
	event = nodescan.Event(name, n.Type, node)
	event.ID, event.Description, event.Attributes, event.NoticeTime = n.ID, n.Description, n.Attributes, time.Now()
	if n.Deadline != "" && !n.Withdrawn {
		var err error
		if event.Deadline, err = time.Parse(time.RFC3339, n.Deadline); err != nil {
			return event, refuse(http.StatusBadRequest, "the deadline %.50q is not an RFC 3339 time, such as 2030-01-02T15:04:05Z", n.Deadline)
		}
		// A slip in the date or the zone would have the node's pods forced off at once.
		if time.Since(event.Deadline) > time.Minute {
			return event, refuse(http.StatusBadRequest, "the deadline %s has passed", n.Deadline)
		}
	}
	if err := nodescan.CheckLimits(event); err != nil {
		return event, &refusal{http.StatusBadRequest, err}
	}
	return event, nil
}
