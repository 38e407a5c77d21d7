package gce

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	callTimeout = 2 * time.Second
	// hang is short, since a connection that has died silently goes unnoticed for this long.
	hang = 5 * time.Second
	// minGap paces a server that answers at once with nothing new.
	minGap = 250 * time.Millisecond
	// offerRecheck is how often to ask again for a key that the server does not offer.
	offerRecheck = time.Minute
)

// watch follows one key with hanging GETs.
type watch struct {
	server metadata.GCE
	key    string
	// retry is the time between attempts while they fail.
	retry time.Duration
	// take is given each value.
	take func(ctx context.Context, body []byte) error
	// notOffered is told if the server lacks the key. Without it, that is a fault.
	notOffered func()

	// etag belongs to the last value taken. While it is empty, reads do not wait.
	etag string
}

func (w *watch) run(ctx context.Context, monitor *metadata.Monitor) {
	for {
		began := time.Now()
		gap, err := w.read(ctx)
		monitor.Observe(ctx, w.key, err)
		if !timeutil.Sleep(ctx, gap-time.Since(began)) {
			return
		}
	}
}

// read makes one request, and says how long after its start the next may begin.
func (w *watch) read(ctx context.Context) (gap time.Duration, err error) {
	last := w.etag
	w.etag = ""
	body, header, err := w.get(ctx, last)
	switch {
	case err == nil:
	case w.notOffered != nil && notOffered(err):
		w.notOffered()
		return offerRecheck, nil
	case w.key == upcomingKey && nothingUpcoming(err):
		return hang, w.take(ctx, []byte(none))
	default:
		return w.retry, explain(w.key, err)
	}
	if err := w.take(ctx, body); err != nil {
		return w.retry, explain(w.key, err)
	}
	w.etag = header.Get("Etag")
	if last == "" && w.etag != "" {
		return 0, nil
	}
	return minGap, nil
}

func (w *watch) get(ctx context.Context, etag string) ([]byte, http.Header, error) {
	query, timeout := url.Values{}, callTimeout
	if w.key == upcomingKey {
		query.Set("alt", "json")
	}
	if etag != "" {
		query.Set("wait_for_change", "true")
		query.Set("last_etag", etag)
		query.Set("timeout_sec", strconv.Itoa(int(hang/time.Second)))
		timeout += hang
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return w.server.Get(ctx, w.key, query)
}

func notOffered(err error) bool {
	status := metadata.Status(err)
	return status == http.StatusNotFound || status == http.StatusForbidden
}

// nothingUpcoming recognises the 503 with a JSON error by which some servers
// say that no maintenance is planned. Any other 503 is a failed read.
func nothingUpcoming(err error) bool {
	status, ok := errors.AsType[*metadata.StatusError](err)
	if !ok || status.Code != http.StatusServiceUnavailable {
		return false
	}
	var reply struct{ Error json.RawMessage }
	return json.Unmarshal(status.Body, &reply) == nil && len(reply.Error) > 0
}
