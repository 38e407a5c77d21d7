// Package phrase puts counts, lists and long texts into short messages.
package phrase

import (
	"fmt"
	"strings"
)

// Count writes "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some names the first few items, and counts the rest.
func Some(items []string, few int) string {
	if len(items) <= few {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:few], ", "), len(items)-few)
}

// Clip returns at most so many bytes of a text, as valid UTF-8. It is a copy, so keeping it does not keep the whole.
func Clip(text string, longest int) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), longest)], ""))
}
