package await

import (
	"slices"

	"github.com/lastcall-dev/lastcall/internal/phrase"
)

// Naming completes a [Check]'s answer with the first few names, or returns nothing if there are none.
func Naming(what string, names []string) string {
	const shown = 5
	if len(names) == 0 {
		return ""
	}
	return what + " " + phrase.Some(slices.Sorted(slices.Values(names)), shown)
}
