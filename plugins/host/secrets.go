package host

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
)

// hider returns a function that takes a step's secrets out of a text. The
// runner does this for logs, errors and outputs, but never sees a plugin's spans.
func hider(call *engine.Call, config engine.Field, settings string) func(string) string {
	// A runner also knows which values came from files.
	if runner, ok := call.Runner.(interface{ Hide(string) string }); ok {
		return runner.Hide
	}
	var tree any
	_ = json.Unmarshal([]byte(settings), &tree) // they have been normalized
	found := secrets(config, tree, false)
	slices.SortFunc(found, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range found {
		pairs = append(pairs, secret, "[hidden]")
	}
	return strings.NewReplacer(pairs...).Replace
}

// secrets lists the strings of a value that its field, or one around it, marks as secret.
func secrets(f engine.Field, value any, secret bool) (found []string) {
	// Hiding a shorter string would mangle ordinary words.
	const shortest = 4
	secret = secret || f.Secret
	item := *cmp.Or(f.Elem, &engine.Field{})
	switch v := value.(type) {
	case string:
		if secret && len(v) >= shortest {
			return []string{v}
		}
	case []any:
		for _, each := range v {
			found = append(found, secrets(item, each, secret)...)
		}
	case map[string]any:
		for key, each := range v {
			member := item
			if i := slices.IndexFunc(f.Fields, func(m engine.Field) bool { return m.Name == key }); i >= 0 {
				member = f.Fields[i]
			}
			found = append(found, secrets(member, each, secret)...)
		}
	}
	return found
}
