package httpsource

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
)

const shortestToken = 16

// Why a request is refused.
const (
	tokenUnreadable = "the source's token cannot be read; the controller's log says why"
	tokenNeeded     = "the header Authorization must be Bearer and the source's token"
)

func checkToken(token string) error {
	unprintable := strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
	if len(token) < shortestToken || unprintable {
		return engine.Invalid("token", "must be at least %d printable characters with no spaces; make one with: openssl rand -hex 32", shortestToken)
	}
	return nil
}

// FollowFiles implements [serve.FileFollower].
func (s *source) FollowFiles(readSettings func() (json.RawMessage, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readSettings = readSettings
}

// currentToken returns what the token's file says now, so that its Secret can rotate. It is empty
// while the file has none that is fit. That leaves the replica ready, since it may serve evictions too.
func (s *source) currentToken() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	token, err := s.readToken()
	switch {
	case token == s.lastToken:
	case err != nil:
		s.deps.Log.Error("the http source refuses all requests until its token is mended", "error", err)
	default:
		s.deps.Log.Info("the http source's token has changed, and the old one is no longer taken")
	}
	s.lastToken = token
	return token
}

func (s *source) readToken() (string, error) {
	raw, err := s.readSettings()
	if err != nil {
		return "", err
	}
	var settings config
	if err := json.Unmarshal(raw, &settings); err != nil {
		return "", err
	}
	token := strings.TrimSpace(settings.Token)
	if err := checkToken(token); err != nil {
		return "", err
	}
	return token, nil
}

func (s *source) authenticate(r *http.Request) *refusal {
	token := s.currentToken()
	if token == "" {
		return refuse(http.StatusServiceUnavailable, tokenUnreadable)
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got := sha256.Sum256([]byte(strings.TrimSpace(bearer)))
	want := sha256.Sum256([]byte(token))
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
		return refuse(http.StatusUnauthorized, tokenNeeded)
	}
	return nil
}
