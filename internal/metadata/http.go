// Package metadata holds what the readers of the clouds' metadata services
// share: the connection, the addresses, the machine's identity and health.
package metadata

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// maxReply is far above any real reply, and far below an agent's memory limit.
const maxReply = 1 << 20

// Client talks to a metadata service.
type Client struct {
	http http.Client
	// azureEndpoint is that of the azure source.
	azureEndpoint string
}

// NewClient returns a client on the transport. Given nil it connects directly,
// since a proxy would answer with its own machine's metadata.
func NewClient(transport http.RoundTripper) *Client {
	if transport == nil {
		transport = &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 2 * time.Second}).DialContext,
			MaxIdleConnsPerHost: 8,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true,
		}
	}
	return &Client{http: http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Close drops the connections that are kept open.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Do sends a request. Reading more than a megabyte of the reply fails.
func (c *Client) Do(request *http.Request) (*http.Response, error) {
	response, err := c.http.Do(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReply)
	}
	return response, err
}

// StatusError is a reply other than 200.
type StatusError struct {
	Code int
	Body []byte
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("HTTP %d %s", e.Code, http.StatusText(e.Code))
	if len(e.Body) > 0 {
		text += ": " + Quote(e.Body)
	}
	return text
}

// HTTPStatusCode is spelt as in the AWS SDK, so that [Status] serves both.
func (e *StatusError) HTTPStatusCode() int { return e.Code }

// Status returns the HTTP status behind an error, or zero if there was no reply.
func Status(err error) int {
	var status interface{ HTTPStatusCode() int }
	if errors.As(err, &status) {
		return status.HTTPStatusCode()
	}
	return 0
}

// Quote shows the start of a reply safely.
func Quote(body []byte) string { return fmt.Sprintf("%.120q", body) }

func (c *Client) exchange(ctx context.Context, method, address string, header http.Header, body io.Reader) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, body)
	if err != nil {
		return nil, nil, err
	}
	request.Header = header
	response, err := c.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, response.Header, &StatusError{response.StatusCode, reply}
	}
	return reply, response.Header, err
}

// CheckEndpoint validates an optional setting named endpoint.
func CheckEndpoint(endpoint string) error {
	u, err := url.Parse(endpoint)
	if endpoint == "" || err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.RawQuery == "" && u.Fragment == "" {
		return nil
	}
	return engine.Invalid("endpoint", "must be an http:// or https:// URL without a query")
}

// Word returns a reply that is one name, such as an instance's or a zone's.
func Word(body []byte) (string, error) {
	word := strings.TrimSpace(string(body))
	odd := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`<>{}"`, r) }
	if word == "" || len(word) > 255 || strings.ContainsFunc(word, odd) {
		return "", fmt.Errorf("%w %s: expected a name", ErrMalformed, Quote(body))
	}
	return word, nil
}

// Attributes makes an event's attributes of the fields that have a value.
func Attributes(fields map[string]string) map[string]string {
	for key, value := range fields {
		if value == "" {
			delete(fields, key)
		}
	}
	return fields
}

// Plausible reports whether a provider could have meant a time. One at either
// end of the calendar parses, but cannot be recorded.
func Plausible(t time.Time) bool { return t.Year() >= 1970 && t.Year() < 9999 }
