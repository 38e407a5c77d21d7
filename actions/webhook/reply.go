package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

const (
	// More is read than kept, so that a secret across the cut is still recognised.
	longestRead    = 32 << 10
	longestBody    = 2 << 10
	longestExcerpt = 200
)

type outputs struct {
	Status    int             `json:"status" doc:"The reply's status code, or 0 if there was none."`
	Body      string          `json:"body" doc:"The first 2 KiB of the reply, with the step's secrets hidden."`
	JSON      json.RawMessage `json:"json,omitempty" doc:"The reply, parsed, if it is JSON and fits in body."`
	Truncated bool            `json:"truncated" doc:"Whether body is only a part of the reply."`
}

func readReply(response *http.Response, hide func(string) string) outputs {
	// The status has settled the matter; a body that breaks off must not cause a second delivery.
	raw, err := io.ReadAll(io.LimitReader(response.Body, longestRead))
	text := hide(string(raw))
	out := outputs{
		Status: response.StatusCode, Body: humanize.Clip(text, longestBody),
		Truncated: err != nil || len(raw) == longestRead || len(text) > longestBody,
	}
	if !out.Truncated && json.Valid([]byte(out.Body)) {
		out.JSON = json.RawMessage(out.Body)
	}
	return out
}

// judge says whether a reply is success, worth another try, or final.
func judge(response *http.Response, out outputs) error {
	status := response.StatusCode
	if status/100 == 2 {
		return nil
	}
	// Not response.Status, whose words are the server's.
	text := strings.TrimSpace(fmt.Sprintf("the reply was %d %s", status, http.StatusText(status)))
	if status/100 == 3 {
		return engine.Permanent(fmt.Errorf("%s; a redirect is not followed if it changes the method, leaves the server or loops, so set url to the final address", text))
	}
	if excerpt := humanize.Clip(oneLine(out.Body), longestExcerpt); excerpt != "" {
		text += ": " + excerpt
	}
	if status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status/100 == 5 {
		return engine.RetryAfter(errors.New(text), retryAfter(response.Header))
	}
	return engine.Permanent(errors.New(text))
}

// retryAfter reads seconds, which some services give with a fraction, or a date.
func retryAfter(header http.Header) time.Duration {
	const longest = 24 * time.Hour
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is on the server's clock.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(0, at.Sub(now)), longest)
}
