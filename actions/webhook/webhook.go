// Package webhook is the action that makes one HTTP request.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// New returns the webhook action.
func New(*deps.Deps) *engine.Action {
	return engine.Define(engine.Definition[config, outputs]{
		Name:    "webhook",
		Summary: "Sends an HTTP request, such as a message to a chat service.",
		Doc: "With only `url`, it posts a JSON description of the event, the node and the run. " +
			"Any 2xx reply is success. Network errors, 408, 429 and 5xx are retried, no sooner than `Retry-After` says; other replies fail the step at once.\n\n" +
			"Every request has a `traceparent` header, and an `Idempotency-Key` that stays the same across retries and restarts. " +
			"A redirect is followed only if it keeps the method and stays on the same server.\n\n" +
			"The default body has the keys `text`, `event`, `node`, `run` and `steps`, and `pod` under `eachPod`. All but `text` are as expressions see them, " +
			"without annotations. `text` is a sentence for chat services, which ends with any harm that the run did.\n\n" +
			"A user and a password in `url` become basic authentication. A signed request has the headers `webhook-id`, `webhook-timestamp` and " +
			"`webhook-signature`. The outputs are stored on the Node, where anybody who can read Nodes can see them.",
		Timeout:  10 * time.Second,
		Validate: config.validate,
		Run:      run,
		Plan:     plan,
	})
}

func run(ctx context.Context, call *engine.Call, c config) (outputs, error) {
	target, err := c.target()
	if err != nil {
		return outputs{}, engine.Permanent(err)
	}
	ctx, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("lastcall").Start(ctx, c.Method+" "+target.Host,
		trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(
			attribute.String("http.request.method", c.Method), attribute.String("url.scheme", target.Scheme),
			attribute.String("server.address", target.Hostname()), attribute.Int("http.request.resend_count", call.Attempt-1),
		))
	defer span.End()

	out, err := send(ctx, call, c, target)
	if out.Status != 0 {
		span.SetAttributes(attribute.Int("http.response.status_code", out.Status))
	}
	if err != nil {
		err = fmt.Errorf("%s to %s: %w", c.Method, target.Host, err)
		span.SetStatus(codes.Error, err.Error())
	}
	return out, err
}

func send(ctx context.Context, call *engine.Call, c config, target *url.URL) (outputs, error) {
	if c.AttemptTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.AttemptTimeout, fmt.Errorf("no reply within %s", c.AttemptTimeout))
		defer cancel()
	}
	request, err := newRequest(ctx, call, c, target)
	if err != nil {
		return outputs{}, engine.Permanent(err)
	}
	client, err := newClient(c)
	if err != nil {
		return outputs{}, engine.Permanent(err)
	}
	hide := hider(call, c, target)
	response, err := client.Do(request)
	if err != nil {
		if ctx.Err() != nil {
			return outputs{}, context.Cause(ctx)
		}
		return outputs{}, transportError(err, hide)
	}
	defer response.Body.Close()
	out := readReply(response, hide)
	return out, judge(response, out)
}

func plan(_ context.Context, call *engine.Call, c config) (engine.Plan, error) {
	target, err := c.target()
	if err != nil {
		return engine.Plan{}, err
	}
	body, _, err := c.payload(call)
	if err != nil {
		return engine.Plan{}, err
	}
	// The body is not shown, since it may hold a token.
	p := engine.Plan{Summary: fmt.Sprintf("send %s to %s", c.Method, target.Host)}
	if c.Method != http.MethodGet {
		p.Summary += fmt.Sprintf(" with a body of %d bytes", len(body))
	}
	if c.SigningSecret != "" {
		p.Summary += ", signed"
	}
	return p, nil
}

// withoutURL takes off the layer in which net/http and net/url quote the URL.
func withoutURL(err error) error {
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return quoting.Err
	}
	return err
}
