package record

import (
	"encoding/json"
	"slices"
	"strings"
)

// hasUnknown reports whether a record has fields of a later release. A rollback must not erase them.
func hasUnknown(text string) bool {
	strict := json.NewDecoder(strings.NewReader(text))
	strict.DisallowUnknownFields()
	return strict.Decode(&stored{}) != nil && json.Unmarshal([]byte(text), &stored{}) == nil
}

// keepUnknown copies to the next record the fields of the old one that do not survive being read and written.
func keepUnknown(old string, next []byte) ([]byte, error) {
	var s stored
	if err := json.Unmarshal([]byte(old), &s); err != nil {
		return nil, err
	}
	known, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return copyUnknown([]byte(old), known, next), nil
}

// copyUnknown walks three JSON values of one shape. Encoding them again cannot fail, since they were just decoded.
func copyUnknown(old, known, next json.RawMessage) json.RawMessage {
	if oldKeys, knownKeys, nextKeys, ok := decodeAll[map[string]json.RawMessage](old, known, next); ok && nextKeys != nil {
		for key, value := range oldKeys {
			if knownKeys[key] != nil && nextKeys[key] != nil {
				nextKeys[key] = copyUnknown(value, knownKeys[key], nextKeys[key])
			} else if knownKeys[key] == nil && nextKeys[key] == nil {
				nextKeys[key] = value
			}
		}
		next, _ = json.Marshal(nextKeys)
	} else if oldItems, knownItems, nextItems, ok := decodeAll[[]json.RawMessage](old, known, next); ok && len(oldItems) == len(knownItems) {
		for i, item := range nextItems {
			if was := slices.IndexFunc(knownItems, func(other json.RawMessage) bool { return identify(other) == identify(item) }); was >= 0 {
				nextItems[i] = copyUnknown(oldItems[was], knownItems[was], item)
			}
		}
		next, _ = json.Marshal(nextItems)
	}
	return next
}

func decodeAll[T any](a, b, c json.RawMessage) (x, y, z T, ok bool) {
	ok = json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && json.Unmarshal(c, &z) == nil
	return x, y, z, ok
}

// identity has the fields that tell one run, notice, pod, step or undo entry from its neighbours.
type identity struct{ ID, UID, Source, Name, Run, Step, At string }

func identify(item json.RawMessage) (id identity) {
	_ = json.Unmarshal(item, &id) // an item of another shape has none
	return id
}
