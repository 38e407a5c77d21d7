// Package suggest finds the word that a user probably meant.
package suggest

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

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
