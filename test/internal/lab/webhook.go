package lab

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// Webhook is an HTTP server that keeps the requests it gets. It answers 200 unless scripted.
type Webhook struct {
	URL string

	server *http.Server
	calls  journal[Call]

	mu     sync.Mutex
	script []Reply
	usual  Reply
}

// Call is a request that a [Webhook] got.
type Call struct {
	Time         time.Time
	Method, Path string
	Header       http.Header
	Body         []byte
	// Refused says that its scripted answer was an error.
	Refused bool
}

// Reply is a scripted answer. Its zero value is an empty 200.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	// Hold delays the answer until the channel is closed or the caller gives up.
	Hold <-chan struct{}
}

// StartWebhook starts a receiver.
func StartWebhook() (*Webhook, error) {
	w := &Webhook{}
	w.server = newServer(http.HandlerFunc(w.receive))
	var err error
	w.URL, err = serve(w.server)
	return w, err
}

// Close stops the receiver.
func (w *Webhook) Close() { _ = w.server.Close() }

// Calls returns the requests so far, those not yet answered among them.
func (w *Webhook) Calls() []Call { return w.calls.all() }

// Script queues answers for the next requests, one each.
func (w *Webhook) Script(replies ...Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.script = append(w.script, replies...)
}

// Always sets the answer for when the script has run out.
func (w *Webhook) Always(reply Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.usual = reply
}

func (w *Webhook) next() Reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.script) == 0 {
		return w.usual
	}
	reply := w.script[0]
	w.script = w.script[1:]
	return reply
}

func (w *Webhook) receive(out http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	reply := w.next()
	w.calls.add(Call{Time: time.Now(), Method: r.Method, Path: r.URL.RequestURI(), Header: r.Header, Body: body, Refused: reply.Status >= http.StatusBadRequest})
	if reply.Hold != nil {
		select {
		case <-reply.Hold:
		case <-r.Context().Done():
			return
		}
	}
	for name, values := range reply.Header {
		out.Header()[name] = values
	}
	if reply.Status != 0 {
		out.WriteHeader(reply.Status)
	}
	_, _ = io.WriteString(out, reply.Body)
}
