package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	_ "golang.org/x/crypto/x509roots/fallback" // for an image that has no CA roots

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type silence struct {
	Matchers  []matcher `json:"matchers"`
	StartsAt  time.Time `json:"startsAt"`
	EndsAt    time.Time `json:"endsAt"`
	CreatedBy string    `json:"createdBy"`
	Comment   string    `json:"comment"`
}

type matcher struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	IsEqual bool   `json:"isEqual"`
	IsRegex bool   `json:"isRegex"`
}

func (m matcher) String() string { return fmt.Sprintf("%s=%q", m.Name, m.Value) }

var client = &http.Client{Timeout: 5 * time.Second}

// request makes one call to Alertmanager's API, as a span of the run's trace.
func (c config) request(ctx context.Context, what, method, path string, query url.Values, body, reply any) error {
	ctx, span := otel.Tracer("alertmanager").Start(ctx, what, trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()
	req, err := c.newRequest(ctx, method, path, query, body)
	if err == nil {
		err = send(req, reply)
	}
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
		return fmt.Errorf("asking Alertmanager to %s: %w", what, err)
	}
	return nil
}

func (c config) newRequest(ctx context.Context, method, path string, query url.Values, body any) (*http.Request, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.URL, &encoded)
	if err != nil {
		return nil, err
	}
	req.URL.Path = strings.TrimRight(req.URL.Path, "/") + "/api/v2/" + path
	req.URL.RawQuery = query.Encode()
	req.Header.Set("Content-Type", "application/json")
	for name, value := range c.Headers {
		req.Header.Set(name, value)
	}
	otel.GetTextMapPropagator().Inject(ctx, propagation.HeaderCarrier(req.Header))
	return req, nil
}

func send(req *http.Request, reply any) error {
	resp, err := client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold credentials
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		if reply == nil {
			return nil
		}
		return json.NewDecoder(resp.Body).Decode(reply)
	}
	reason, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
	err = fmt.Errorf("%s: %s", resp.Status, bytes.TrimSpace(reason))
	if resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests {
		return err
	}
	return sdk.Permanent(err)
}
