package httpsource

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// recordWithin leaves time to say that an event could not be recorded.
const recordWithin = 4 * time.Second

// refusal is an error with its HTTP status.
type refusal struct {
	status int
	error
}

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Errorf(format, args...)}
}

// route takes one kind of body.
type route struct {
	largest int64
	// busy is the status by which its callers know to try again.
	busy int
	take func(ctx context.Context, body []byte) (result string, refused *refusal)
}

func (s *source) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/events", s.handler(route{32 << 10, http.StatusTooManyRequests, s.takeEvent}))
	mux.Handle("POST /v1/alertmanager", s.handler(route{1 << 20, http.StatusServiceUnavailable, s.takeAlerts}))
	return mux
}

func (s *source) handler(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var answer struct {
			Result string `json:"result,omitempty"`
			Error  string `json:"error,omitempty"`
		}
		var refused *refusal
		status := http.StatusAccepted
		if answer.Result, refused = s.take(w, r, rt); refused != nil {
			status, answer.Error = refused.status, humanize.Clip(refused.Error(), 2000)
		}
		switch status {
		case http.StatusUnauthorized:
			w.Header().Set("WWW-Authenticate", "Bearer")
		case http.StatusTooManyRequests, http.StatusServiceUnavailable:
			w.Header().Set("Retry-After", "1")
		case http.StatusBadRequest, http.StatusNotFound, http.StatusRequestEntityTooLarge:
			s.deps.Health.Malformed(name)
			s.deps.Log.Warn("refusing an event", "route", r.URL.Path, "status", status, "error", answer.Error)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(answer) // a caller that has gone will ask again
	}
}

// take checks the token first, so that strangers cannot use up the rate.
func (s *source) take(w http.ResponseWriter, r *http.Request, rt route) (string, *refusal) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(strings.TrimSpace(s.Token)))
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
		return "", refuse(http.StatusUnauthorized, "the header Authorization must be Bearer and the source's token")
	}
	if !s.limiter.Allow() {
		return "", refuse(rt.busy, "over %d requests a second; try again shortly", s.Rate)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, rt.largest))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return "", refuse(http.StatusRequestEntityTooLarge, "the body may have %d bytes at most", rt.largest)
	} else if err != nil {
		return "", refuse(http.StatusServiceUnavailable, "reading the body: %v", err)
	}
	ctx, cancel := context.WithTimeout(r.Context(), recordWithin)
	defer cancel()
	return rt.take(ctx, body)
}
