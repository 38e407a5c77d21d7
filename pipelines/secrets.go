package pipelines

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/redact"
)

// shortestSecret keeps values such as "1" from blotting out every line that has that character.
const shortestSecret = 4

var secretName = regexp.MustCompile(`(?i)secret|token|passw|passphrase|credential|webhook|apikey|(^|_)(key|pass|pwd|auth|authorization|dsn)($|_)`)

// secrets is a set of strings to hide.
type secrets map[string]bool

// add takes a secret, and those parts of it that an error or a server's reply may quote alone.
func (s secrets) add(value string) {
	parts := []string{value, strings.TrimSpace(value)}
	if words := strings.Fields(value); len(words) == 2 {
		parts = append(parts, words[1]) // the credential in "Bearer …"
	}
	if u, err := url.Parse(strings.TrimSpace(value)); err == nil && u.Host != "" {
		password, _ := u.User.Password()
		parts = append(parts, password)
		// Short paths are ordinary words; one that serves as a credential is long.
		for _, part := range []string{u.Path, u.EscapedPath(), u.RawQuery} {
			if len(part) >= 12 {
				parts = append(parts, part)
			}
		}
	}
	for _, part := range parts {
		if len(part) >= shortestSecret {
			s[part] = true
		}
	}
}

func (s secrets) list() []string { return slices.Sorted(maps.Keys(s)) }

func (s secrets) hider() *redact.Secrets {
	hide := &redact.Secrets{}
	hide.Add(s.list()...)
	return hide
}
