// Package httpsource is the source that takes events over HTTP: in lastcall's own JSON, and from Alertmanager.
package httpsource

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/nodescan"
	"github.com/lastcall-dev/lastcall/internal/serve"
)

const (
	name = "http"
	part = "source/" + name
)

type config struct {
	Listen       string `json:"listen" default:":8090" doc:"The address to serve."`
	Token        string `json:"token" required:"true" secret:"true" doc:"What callers send as their bearer token; at least 16 characters. Whoever has it can drain any node. Its file is read for each request, so it can rotate."`
	NodeSelector string `json:"nodeSelector" format:"selector" doc:"The nodes that events may name. All if unset."`
	Rate         int    `json:"rate" default:"20" doc:"How many requests a second each replica takes, after a burst of five times as many."`
	TLS          *struct {
		CertFile string `json:"certFile" required:"true" doc:"The path of the certificate chain, as PEM. It is read for each connection, so it can rotate."`
		KeyFile  string `json:"keyFile" required:"true" doc:"The path of its key, as PEM."`
	} `json:"tls" doc:"Serves HTTPS in place of HTTP."`
	NodeLabel string `json:"nodeLabel" default:"node" doc:"The label of an Alertmanager alert that names the node."`
	TypeLabel string `json:"typeLabel" default:"lastcall_event" doc:"The label of an alert that names the type of event."`
}

// New returns the http source.
func New(d *deps.Deps) *engine.SourceType {
	return engine.DefineSource(engine.SourceDefinition[config]{
		Name:    name,
		Summary: "Takes events from your own tools at `POST /v1/events`, and from Alertmanager at `POST /v1/alertmanager`.",
		Doc: "Every replica serves it, and answers 202 only once the event is recorded on its Node.\n\n" +
			"The body of a request to `/v1/events` is a JSON object with these keys:\n\n" +
			"- `type` and `node`, which are required: the type of event, and the Node's name.\n" +
			"- `id`: your own id for the notice, of up to 128 bytes. A repeat joins the run that exists, or starts a new one if that has ended or failed.\n" +
			"- `deadline`: when the machine goes, in RFC 3339. One that has passed is refused.\n" +
			"- `description`: up to 1,024 bytes.\n" +
			"- `attributes`: up to 16 strings, with keys of up to 63 bytes and values of up to 255.\n" +
			"- `withdrawn`: `true` ends the event with this `id`, or with any `id` if none is given.\n\n" +
			"The answer is a JSON object with a `result` or an `error`, and one of these statuses:\n\n" +
			"- 202: the event is recorded.\n" +
			"- 400: the body is malformed, the type is unknown, the deadline has passed, or no pipeline handles the event.\n" +
			"- 401: the token is wrong or missing.\n" +
			"- 404: there is no such Node, or it does not match `nodeSelector`.\n" +
			"- 413: the body is over 32 KiB, or over 8 MiB from Alertmanager.\n" +
			"- 429: the replica has had more requests than `rate` allows.\n" +
			"- 503: the event could not be recorded in time, or the token's file is unusable. Send it again.\n\n" +
			"Alertmanager gets 202 even if some alerts of a group are refused, and 200 with the result `refused` if all are. The answer's `refused` has the " +
			"reasons. An alert's `summary` is the event's description, and its other labels are the attributes. A node's newest 64 alerts of each type count.",
		Role:           engine.Controller,
		Events:         slices.DeleteFunc(engine.EventTypes(), func(t engine.EventType) bool { return !t.Properties().Open }),
		DeclaredEvents: true,
		Validate:       config.validate,
		Open: func(c config) (engine.Source, error) {
			selector, err := nodescan.Selector(c.NodeSelector)
			return &source{config: c, deps: d, selector: selector, lastToken: strings.TrimSpace(c.Token), limiter: rate.NewLimiter(rate.Limit(c.Rate), 5*c.Rate)}, err
		},
	})
}

func (c config) validate() error {
	_, err := nodescan.Selector(c.NodeSelector)
	faults := []error{err, serve.CheckAddress(c.Listen)}
	// Away from its pod, a reference stays as it was written.
	if !strings.Contains(c.Token, "${") {
		faults = append(faults, checkToken(strings.TrimSpace(c.Token)))
	}
	if c.Rate < 1 || c.Rate > 10000 {
		faults = append(faults, engine.Invalid("rate", "must be from 1 to 10000"))
	}
	return errors.Join(faults...)
}

type source struct {
	config
	deps     *deps.Deps
	selector labels.Selector
	limiter  *rate.Limiter
	// sink is used in a dry run, which records nothing.
	sink atomic.Pointer[engine.Sink]

	mu           sync.Mutex
	readSettings func() (json.RawMessage, error)
	lastToken    string
}

func (s *source) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(s.TLS.CertFile, s.TLS.KeyFile)
	if err != nil {
		err = fmt.Errorf("reading the http source's certificate: %w", err)
	}
	s.deps.Health.Set(part+"/certificate", err)
	return &certificate, err
}

func (s *source) Check(ctx context.Context) error {
	if err := nodescan.Check(ctx, name, s.deps.Kube, s.selector); err != nil {
		return err
	}
	return s.probe(ctx)
}

func (s *source) Run(ctx context.Context, sink engine.Sink) {
	s.sink.Store(&sink)
	<-ctx.Done()
}

// Serve implements [serve.Server].
func (s *source) Serve(ctx context.Context) {
	var secure *tls.Config
	if s.TLS != nil {
		_, _ = s.certificate(nil) // a fault shows in readiness
		secure = &tls.Config{GetCertificate: s.certificate}
	}
	serve.Until(ctx, s.deps, part, s.Listen, secure, s.routes())
}
