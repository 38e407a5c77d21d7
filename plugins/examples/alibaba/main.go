// Command alibaba is a lastcall plugin whose source reads the spot notice of an Alibaba Cloud ECS instance.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

const (
	tokenPath  = "/latest/api/token"
	noticePath = "/latest/meta-data/instance/spot/termination-time"
)

type config struct {
	Endpoint string        `json:"endpoint" default:"http://100.100.100.200" doc:"The metadata service."`
	Interval time.Duration `json:"interval" default:"1s" doc:"How often to ask it, up to 30s."`
}

var spot = sdk.DefineSource(sdk.SourceDefinition[config]{
	Name:    "spot",
	Summary: "Reads the notice that Alibaba Cloud gives about five minutes before it releases a spot instance.",
	Role:    sdk.Agent,
	Events:  []sdk.EventType{sdk.SpotInterruption},
	Validate: func(c config) error {
		if address, err := url.Parse(c.Endpoint); err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			return sdk.Invalid("endpoint", "must be an http:// or https:// URL")
		}
		if c.Interval <= 0 || c.Interval > 30*time.Second {
			return sdk.Invalid("interval", "must be more than zero, and 30s at most")
		}
		return nil
	},
	Watch: func(ctx context.Context, w *sdk.Watcher, c config) error {
		// A proxy would answer for its own machine.
		client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{}}
		defer client.CloseIdleConnections()
		return w.Poll(ctx, c.Interval, (&metadata{client: client, endpoint: strings.TrimSuffix(c.Endpoint, "/")}).notices)
	},
})

type metadata struct {
	client          http.Client
	endpoint, token string
}

func (m *metadata) notices(ctx context.Context) ([]sdk.Notice, error) {
	status, text, err := m.ask(ctx, http.MethodGet, noticePath, "X-aliyun-ecs-metadata-token", m.token)
	// An instance may demand a token, and one that it has given expires.
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		if status, text, err = m.ask(ctx, http.MethodPut, tokenPath, "X-aliyun-ecs-metadata-token-ttl-seconds", "21600"); status != http.StatusOK {
			return nil, fmt.Errorf("getting a metadata token: %w", err)
		}
		m.token = text
		status, text, err = m.ask(ctx, http.MethodGet, noticePath, "X-aliyun-ecs-metadata-token", m.token)
	}
	if status == http.StatusNotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	deadline, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return nil, fmt.Errorf("the termination time %.60q is not an RFC 3339 time", text)
	}
	return []sdk.Notice{{Type: sdk.SpotInterruption, Deadline: deadline, Description: "Alibaba Cloud is about to release the spot instance"}}, nil
}

// ask returns an error for any status but 200.
func (m *metadata) ask(ctx context.Context, method, path, header, value string) (status int, text string, err error) {
	request, err := http.NewRequestWithContext(ctx, method, m.endpoint+path, nil)
	if err != nil {
		return 0, "", err
	}
	if value != "" {
		request.Header.Set(header, value)
	}
	response, err := m.client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the metadata service answered %s for %s", response.Status, path)
	}
	return response.StatusCode, strings.TrimSpace(string(body)), err
}

func main() { sdk.ServePlugin(sdk.Plugin{Sources: []*sdk.Source{spot}}) }
