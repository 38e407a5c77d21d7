package handlers

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
)

const hidden = "[hidden]"

// Secrets are those of a step's settings, longest first.
type Secrets []string

// Hide takes the secrets out of what a step says.
func (s Secrets) Hide(text string) string {
	for _, secret := range s {
		quoted := strconv.Quote(secret)
		for _, form := range []string{secret, quoted[1 : len(quoted)-1], url.QueryEscape(secret), url.PathEscape(secret)} {
			if form != "" {
				text = strings.ReplaceAll(text, form, hidden)
			}
		}
	}
	return text
}

// HideJSON takes them out of a JSON value, and drops one that is not JSON.
func (s Secrets) HideJSON(value json.RawMessage) json.RawMessage {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	var tree any
	if decoder.Decode(&tree) != nil {
		return nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s.hideIn(tree)) // what was decoded encodes
	return bytes.TrimSpace(out.Bytes())
}

func (s Secrets) hideIn(value any) any {
	switch v := value.(type) {
	case string:
		return s.Hide(v)
	case json.Number:
		if s.Hide(v.String()) != v.String() {
			return hidden
		}
	case []any:
		for i := range v {
			v[i] = s.hideIn(v[i])
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[s.Hide(key)] = s.hideIn(item)
		}
		return clean
	}
	return value
}

// HidePlan takes them out of what an action's Plan returned.
func (s Secrets) HidePlan(plan engine.Plan, err error) (engine.Plan, error) {
	if err != nil {
		if text := s.Hide(err.Error()); text != err.Error() {
			err = errors.New(text)
		}
		return engine.Plan{}, err
	}
	clean := engine.Plan{Summary: s.Hide(plan.Summary), Takes: plan.Takes, Data: s.HideJSON(plan.Data)}
	for _, line := range plan.Details {
		clean.Details = append(clean.Details, s.Hide(line))
	}
	for _, line := range plan.Warnings {
		clean.Warnings = append(clean.Warnings, s.Hide(line))
	}
	return clean, nil
}

// Unresolved reports whether settings still refer to a variable or a file that only the handler's pod has.
func Unresolved(settings json.RawMessage) bool { return bytes.Contains(settings, []byte("${")) }
