package webhook

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/lastcall-dev/lastcall/engine"
)

type config struct {
	URL            string            `json:"url" required:"true" secret:"true" doc:"Where to send the request. Only its host ever shows in logs, errors and traces."`
	Method         string            `json:"method" default:"POST" enum:"POST,PUT,PATCH,DELETE,GET" doc:"The HTTP method."`
	Headers        map[string]string `json:"headers" secret:"true" doc:"Further headers. A line break in a value becomes a space."`
	JSON           json.RawMessage   `json:"json" doc:"The body, written as YAML. It is encoded after templating, so it is valid JSON whatever the values hold."`
	Body           *string           `json:"body" doc:"The body as text, sent as it is, in place of json."`
	SigningSecret  string            `json:"signingSecret" secret:"true" doc:"Signs the request as Standard Webhooks describes. It is the key in base64, with or without the prefix whsec_."`
	Proxy          string            `json:"proxy" secret:"true" doc:"The URL of an HTTP, HTTPS or SOCKS5 proxy. If unset, HTTPS_PROXY, HTTP_PROXY and NO_PROXY apply."`
	CA             string            `json:"ca" doc:"Certificates in PEM to trust beside the usual ones, as in ${file:/certs/ca.crt}."`
	AttemptTimeout time.Duration     `json:"attemptTimeout" doc:"How long one attempt may wait for its reply before the next is made. If unset, it may use all of the step's time."`
}

// validate quotes no value, since most are secret.
func (c config) validate() error {
	_, urlErr := c.target()
	_, proxyErr := c.proxy()
	_, keyErr := c.signingKey()
	faults := []error{urlErr, proxyErr, keyErr}
	if c.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CA)) {
		faults = append(faults, engine.Invalid("ca", "holds no PEM certificate; to read a file, write ${file:PATH}"))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		if !httpguts.ValidHeaderFieldName(name) {
			faults = append(faults, engine.Invalid("headers."+name, "is not a header name: use letters, digits and dashes"))
		}
	}
	switch {
	case c.JSON != nil && c.Body != nil:
		faults = append(faults, engine.Invalid("body", "cannot be used together with json"))
	case c.Method == http.MethodGet && (c.JSON != nil || c.Body != nil):
		faults = append(faults, engine.Invalid("method", "GET sends no body; remove json and body, or use POST"))
	case bytes.HasPrefix(c.JSON, []byte(`"{`)):
		faults = append(faults, &engine.FieldError{Path: "json", Warning: true,
			Message: "is text, so it is sent as one JSON string; write it as YAML keys, or use body"})
	}
	return errors.Join(faults...)
}

func (c config) target() (*url.URL, error) { return parseURL("url", c.URL, "https", "http") }

// proxy is nil if unset.
func (c config) proxy() (*url.URL, error) {
	if c.Proxy == "" {
		return nil, nil
	}
	return parseURL("proxy", c.Proxy, "http", "https", "socks5", "socks5h")
}

// parseURL forgives the line break that ends a Secret made with echo.
func parseURL(key, text string, schemes ...string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil:
		return nil, engine.Invalid(key, "is not a URL; look for a missing scheme, a space, a line break or a stray %%")
	case !slices.Contains(schemes, parsed.Scheme):
		return nil, engine.Invalid(key, "must begin with %s://", strings.Join(schemes, ":// or "))
	case parsed.Hostname() == "":
		return nil, engine.Invalid(key, "names no host")
	}
	// Go would send these as they are, and break the request line.
	parsed.RawQuery = strings.ReplaceAll(parsed.RawQuery, " ", "%20")
	return parsed, nil
}

// signingKey is nil if unset.
func (c config) signingKey() ([]byte, error) {
	if c.SigningSecret == "" {
		return nil, nil
	}
	encoded := strings.TrimRight(strings.TrimPrefix(strings.TrimSpace(c.SigningSecret), "whsec_"), "=")
	key, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || len(key) == 0 {
		return nil, engine.Invalid("signingSecret", "is not base64; make one with: openssl rand -base64 32")
	}
	return key, nil
}
