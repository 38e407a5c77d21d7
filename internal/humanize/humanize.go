// Package humanize writes counts, lists, durations and hints for people, and makes text safe for a terminal.
package humanize

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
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

// longestList is how many choices a hint names before it stops being one.
const longestList = 24

// Closest returns the choice that word is most likely a misspelling of, or "".
func Closest(word string, choices []string) string {
	plain := strings.NewReplacer("-", "", "_", "", ".", "", " ", "")
	word = plain.Replace(strings.ToLower(word))
	length := utf8.RuneCountInString(word)
	if length > 100 {
		return ""
	}
	best, least := "", 1+length/3
	if length > 3 {
		least = max(least, 3) // two swapped letters count as two edits
	}
	for _, choice := range choices {
		candidate := plain.Replace(strings.ToLower(choice))
		distance := levenshtein.ComputeDistance(word, candidate)
		if length > 3 && strings.Contains(candidate, word) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = choice, distance
		}
	}
	return best
}

// Hint continues a message about an unknown word with the closest choice, or
// with all of them if none is close. It is empty if it has nothing to add.
func Hint(word string, choices []string) string {
	if closest := Closest(word, choices); closest != "" {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	if len(choices) == 0 || len(choices) > longestList {
		return ""
	}
	return "; the choices are " + strings.Join(slices.Sorted(slices.Values(choices)), ", ")
}
