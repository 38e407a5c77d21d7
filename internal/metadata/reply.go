package metadata

import (
	"fmt"
	"strings"
	"time"
)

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
