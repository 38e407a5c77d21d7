package host

import (
	"encoding/json"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/redact"
)

// hider returns a function that takes a step's secrets out of a text. The
// runner does this for logs, errors and outputs, but never sees a plugin's spans.
func hider(call *engine.Call, config engine.Field, settings string) func(string) string {
	var hide redact.Secrets
	hide.Add(secretsIn(config, []byte(settings))...)
	// Only a run knows which values came from files, and a check has no run.
	return func(text string) string { return hide.Text(call.Hide(text)) }
}

func secretsIn(config engine.Field, settings json.RawMessage) []string {
	var tree any
	_ = json.Unmarshal(settings, &tree) // the loader has encoded them
	return secrets(config, tree, false)
}

// secrets lists the strings of a value that its field, or one around it, marks as secret.
func secrets(f engine.Field, value any, secret bool) (found []string) {
	secret = secret || f.Secret
	switch v := value.(type) {
	case string:
		if secret {
			return []string{v}
		}
	case []any:
		for _, each := range v {
			found = append(found, secrets(f.Item(), each, secret)...)
		}
	case map[string]any:
		for key, each := range v {
			member := f.Item()
			if f.Kind == engine.KindObject {
				member = f.Member(key)
			}
			found = append(found, secrets(member, each, secret)...)
		}
	}
	return found
}
