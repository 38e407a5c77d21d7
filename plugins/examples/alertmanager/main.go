// Command alertmanager is a plugin that silences a departing node's alerts, and
// lifts the silence if the machine stays.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type config struct {
	URL      string            `json:"url" required:"true" doc:"Alertmanager's address, such as http://alertmanager.monitoring:9093."`
	Label    string            `json:"label" default:"node" doc:"The alert label that names the node."`
	Value    string            `json:"value" doc:"That label's value. The Node's name if unset."`
	Matchers map[string]string `json:"matchers" doc:"Further labels that an alert must have to be silenced."`
	Duration time.Duration     `json:"duration" default:"1h" doc:"How long the silence lasts."`
	Headers  map[string]string `json:"headers" secret:"true" doc:"Request headers, such as Authorization or X-Scope-OrgID."`
}

type outputs struct {
	SilenceID string `json:"silenceID,omitempty" doc:"The silence's id."`
}

var action = sdk.Define(sdk.Definition[config, outputs]{
	Name:     "silence",
	Summary:  "Silences the node's alerts in Alertmanager.",
	Doc:      "The silence is lifted if the machine stays.",
	Timeout:  10 * time.Second,
	Traits:   sdk.NeedsNode,
	Validate: validate,
	Run:      run,
	Undo:     undo,
	Plan: func(_ context.Context, call *sdk.Call, c config) (sdk.Plan, error) {
		return sdk.Plan{Summary: fmt.Sprintf("Would silence alerts with %s for %s.", c.nodeMatcher(call), c.Duration)}, nil
	},
})

func main() { sdk.Serve(action) }

func validate(c config) error {
	var faults []error
	if u, err := url.Parse(c.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		faults = append(faults, sdk.Invalid("url", "must begin with http:// or https:// and a host"))
	}
	if c.Label == "" {
		faults = append(faults, sdk.Invalid("label", "must not be empty"))
	}
	if c.Duration < time.Minute {
		faults = append(faults, sdk.Invalid("duration", "must be at least 1m"))
	}
	return errors.Join(faults...)
}

func (c config) nodeMatcher(call *sdk.Call) matcher {
	return matcher{Name: c.Label, Value: cmp.Or(c.Value, call.Node.Name), IsEqual: true}
}

func run(ctx context.Context, call *sdk.Call, c config) (outputs, error) {
	node := c.nodeMatcher(call)
	if node.Value == "" {
		// An empty value would match every alert that lacks the label.
		return outputs{}, sdk.Permanent(errors.New("there is no node whose alerts to silence"))
	}
	// An earlier attempt may have made the silence and died before saying so.
	made, err := ours(ctx, call, c)
	if err != nil {
		return outputs{}, err
	}
	if len(made) > 0 {
		return outputs{made[0]}, nil
	}
	now := time.Now()
	s := silence{
		Matchers: []matcher{node}, StartsAt: now, EndsAt: now.Add(c.Duration), CreatedBy: "lastcall",
		Comment: fmt.Sprintf("%s on %s %s", call.Event.Type, call.Node.Name, mark(call)),
	}
	for name, value := range c.Matchers {
		s.Matchers = append(s.Matchers, matcher{Name: name, Value: value, IsEqual: true})
	}
	var out outputs
	if err := c.request(ctx, "create silence", http.MethodPost, "silences", nil, s, &out); err != nil {
		return outputs{}, err
	}
	call.Log.Info("alerts silenced", "silence", out.SilenceID, "matcher", node.String())
	return out, nil
}

func undo(ctx context.Context, call *sdk.Call, c config) error {
	made, err := ours(ctx, call, c)
	for _, id := range made {
		err = errors.Join(err, c.request(ctx, "expire silence", http.MethodDelete, "silence/"+id, nil, nil, nil))
	}
	return err
}

// mark ties a silence to its step, so that nothing has to be remembered.
func mark(call *sdk.Call) string { return "[" + call.IdempotencyKey + "]" }

// ours lists the ids of the live silences that this step has made.
func ours(ctx context.Context, call *sdk.Call, c config) (ids []string, err error) {
	var all []struct {
		ID      string
		Comment string
		Status  struct{ State string }
	}
	err = c.request(ctx, "list silences", http.MethodGet, "silences", url.Values{"filter": {c.nodeMatcher(call).String()}}, nil, &all)
	for _, s := range all {
		if s.Status.State != "expired" && strings.Contains(s.Comment, mark(call)) {
			ids = append(ids, s.ID)
		}
	}
	return ids, err
}
