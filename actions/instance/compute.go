package instance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/tracing"
)

// maxReply has room for a VM with all the metadata that it may carry.
const maxReply = 4 << 20

// compute calls the Compute Engine API for one project.
type compute struct {
	*googleClient
	endpoint, project string
}

// request is one call. Its path is under the project, and its permission names its span too.
type request struct {
	permission, method, path string
	query                    url.Values
	body                     []byte
}

// apiError is a refusal by the API.
type apiError struct {
	status          int
	reason, message string
}

func (e *apiError) Error() string { return fmt.Sprintf("HTTP %d: %s", e.status, e.message) }

// notFound wants the API's own word, since a 404 from a wrong endpoint must not pass for a VM that is gone.
func notFound(err error) bool {
	refusal, ok := errors.AsType[*apiError](err)
	return ok && refusal.status == http.StatusNotFound && refusal.reason != unreadable
}

const unreadable = "unreadable"

func (c compute) do(ctx context.Context, r request, reply any) error {
	err := tracing.Call(ctx, r.permission, callTimeout, func(ctx context.Context) error {
		token, err := c.token(ctx)
		if err != nil {
			return err
		}
		base := strings.TrimSuffix(strings.TrimRight(c.endpoint, "/"), "/compute/v1")
		address := base + "/compute/v1/projects/" + url.PathEscape(c.project) + "/" + r.path
		outgoing, err := http.NewRequestWithContext(ctx, r.method, address, bytes.NewReader(r.body))
		if err != nil {
			return engine.Permanent(err)
		}
		outgoing.URL.RawQuery = r.query.Encode()
		outgoing.Header.Set("Content-Type", "application/json")
		token.SetAuthHeader(outgoing)
		response, err := c.http.Do(outgoing)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
		if err != nil {
			return err
		}
		if response.StatusCode == http.StatusOK {
			return json.Unmarshal(body, reply)
		}
		if response.StatusCode == http.StatusUnauthorized {
			c.cached.CompareAndSwap(token, nil)
		}
		return classify(parseRefusal(response.StatusCode, body), r.permission, response.Header)
	})
	if err != nil {
		return fmt.Errorf("%s %s: %w", r.method, r.path, err)
	}
	return nil
}

func parseRefusal(status int, body []byte) *apiError {
	var reply struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	if json.Unmarshal(body, &reply) != nil || reply.Error.Message == "" {
		return &apiError{status, unreadable, metadata.Quote(body)}
	}
	refusal := &apiError{status: status, message: fmt.Sprintf("%.500s", reply.Error.Message)}
	if len(reply.Error.Errors) > 0 {
		refusal.reason = reply.Error.Errors[0].Reason
	}
	return refusal
}

// classify tells the runner whether trying again can help.
func classify(e *apiError, permission string, header http.Header) error {
	switch {
	case e.status >= 500, e.status == http.StatusTooManyRequests, strings.HasSuffix(e.reason, "ateLimitExceeded"):
		seconds, _ := strconv.Atoi(header.Get("Retry-After"))
		return engine.RetryAfter(e, time.Duration(min(max(seconds, 0), 60))*time.Second)
	case e.status == http.StatusUnauthorized, e.status == http.StatusRequestTimeout, e.status == http.StatusConflict, e.reason == "resourceNotReady":
		return e
	case e.status == http.StatusForbidden:
		return engine.Permanent(fmt.Errorf("%w: grant the IAM permission %s; a VM's own service account also needs the compute or cloud-platform scope", e, permission))
	case e.reason == unreadable:
		return engine.Permanent(fmt.Errorf("%w: check the endpoint setting", e))
	}
	return engine.Permanent(e)
}

// machine is what the API says of a VM.
type machine struct {
	ID       string    `json:"id"`
	Status   string    `json:"status"`
	Created  time.Time `json:"creationTimestamp"`
	Started  time.Time `json:"lastStartTimestamp"`
	Guarded  bool      `json:"deletionProtection"`
	Metadata struct {
		Items []struct{ Key, Value string }
	}
}

var createdBy = regexp.MustCompile(`(?:^|/)((?:zones|regions)/[a-z0-9-]+)/instanceGroupManagers/([a-z0-9-]+)$`)

// group returns the VM's managed group and its place, "zones/ZONE" or "regions/REGION".
func (m *machine) group() (place, name string) {
	for _, item := range m.Metadata.Items {
		if match := createdBy.FindStringSubmatch(item.Value); item.Key == "created-by" && match != nil {
			return match[1], match[2]
		}
	}
	return "", ""
}

type operation struct {
	Name, Status string
	Error        struct {
		Errors []struct{ Code, Message string }
	}
}

// failure returns what a finished operation ended with. Not finding the VM is no failure.
func (o operation) failure() error {
	var faults []string
	passing := true
	for _, e := range o.Error.Errors {
		if e.Code != "RESOURCE_NOT_FOUND" {
			faults = append(faults, e.Code+": "+e.Message)
			passing = passing && (e.Code == "RESOURCE_NOT_READY" || e.Code == "INTERNAL_ERROR" || strings.Contains(e.Code, "RATE_"))
		}
	}
	if faults == nil {
		return nil
	}
	err := fmt.Errorf("operation %s failed: %.500s", o.Name, strings.Join(faults, "; "))
	if passing {
		return err
	}
	return engine.Permanent(err)
}
