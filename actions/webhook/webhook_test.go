package webhook_test

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lastcall-dev/lastcall/actions/webhook"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/fakes/depstest"
)

type settings map[string]any

type request struct {
	*http.Request
	body string
}

// receiver keeps the requests that it gets.
type receiver struct {
	*httptest.Server
	mu  sync.Mutex
	got []request
}

func receive(t *testing.T, reply http.HandlerFunc) *receiver {
	r := &receiver{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body)
		r.mu.Lock()
		r.got = append(r.got, request{in, string(body)})
		r.mu.Unlock()
		if reply != nil {
			reply(w, in)
		}
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) requests() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.got)
}

type result struct {
	Status    int
	Body      string
	JSON      map[string]any
	Truncated bool

	err  error
	span sdktrace.ReadOnlySpan
	// shown is everything that an operator could get to see.
	shown string
}

func call(t *testing.T, with settings) result {
	t.Helper()
	recorder := tracetest.NewSpanRecorder()
	ctx, _ := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "step")
	step := depstest.NewStep(t, engine.Event{Type: engine.SpotInterruption, InstanceID: "i-1", Description: "said \"go\"\n"},
		engine.Node{Name: "node-a", Annotations: map[string]string{"private": "note"}})
	step.Call.KeepSecret(fromFile)
	config, _ := json.Marshal(with)
	action := webhook.New(nil)
	raw, err := step.Run(ctx, action, string(config))
	plan, _ := action.Plan(ctx, step.Call, config)
	r := result{err: err, shown: fmt.Sprint(string(raw), err, plan)}
	if raw != nil {
		if err := json.Unmarshal(raw, &r); err != nil {
			t.Fatal(err)
		}
	}
	for _, r.span = range recorder.Ended() {
		r.shown += fmt.Sprint(r.span.Name(), r.span.Attributes(), r.span.Status(), r.span.Events())
	}
	return r
}

// fromFile is a secret that only the runner knows of, as one that ${file:} put in the body.
const fromFile = "routing-key-0123456789"

func TestSecretOfTheBodyIsHiddenWhenTheServerEchoesIt(t *testing.T) {
	for name, padding := range map[string]int{"whole": 0, "across the end of the excerpt": 185} {
		t.Run(name, func(t *testing.T) {
			server := receive(t, func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, strings.Repeat("x", padding)+fromFile+" is unknown", http.StatusBadRequest)
			})
			r := call(t, settings{"url": server.URL, "json": settings{"key": fromFile}})
			if r.err == nil || strings.Contains(r.shown, fromFile[:12]) {
				t.Error(r.shown)
			}
		})
	}
}

func retried(err error) bool {
	retry, _ := engine.Retryable(err)
	return err != nil && retry
}

func TestDefaultRequestDescribesTheRun(t *testing.T) {
	server := receive(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"ticket":"OPS-1"}`) })
	r := call(t, settings{"url": server.URL + "/hook\n"})
	if r.err != nil || r.Status != http.StatusOK || r.JSON["ticket"] != "OPS-1" {
		t.Fatal(r.shown)
	}
	got := server.requests()[0]
	var body struct {
		Text string
		engine.Scope
	}
	if err := json.Unmarshal([]byte(got.body), &body); err != nil || body.Text != "node-a: spot-interruption, pipeline test: running" ||
		body.Event.Description != "said \"go\"\n" || body.Node.Name != "node-a" || body.Node.Annotations != nil {
		t.Errorf("body = %s (%v)", got.body, err)
	}
	ids := r.span.SpanContext()
	if got.Method != http.MethodPost || got.Header.Get("Idempotency-Key") != "run-step" || r.span.SpanKind() != trace.SpanKindClient ||
		got.Header.Get("Traceparent") != fmt.Sprintf("00-%s-%s-01", ids.TraceID(), ids.SpanID()) {
		t.Errorf("%s with %v from the span %v", got.Method, got.Header, ids)
	}
}

func TestBodies(t *testing.T) {
	for _, test := range []struct {
		with              settings
		body, contentType string
	}{
		{settings{"json": settings{"text": "a \"b\"\n\\", "n": 12345678901234567}}, `{"n":12345678901234567,"text":"a \"b\"\n\\"}`, "application/json"},
		{settings{"body": "node gone"}, "node gone", "text/plain; charset=utf-8"},
		{settings{"body": `{"a": 1}`, "method": "PUT"}, `{"a": 1}`, "application/json"},
		{settings{"body": "a=1", "headers": settings{"content-type": "application/x-www-form-urlencoded"}}, "a=1", "application/x-www-form-urlencoded"},
		{settings{"body": ""}, "", "text/plain; charset=utf-8"},
		{settings{"method": "GET"}, "", ""},
	} {
		server := receive(t, nil)
		test.with["url"] = server.URL
		if r := call(t, test.with); r.err != nil {
			t.Fatal(r.err)
		}
		method, _ := test.with["method"].(string)
		if got := server.requests()[0]; got.body != test.body || got.Header.Get("Content-Type") != test.contentType || got.Method != cmp.Or(method, "POST") {
			t.Errorf("%v sent %s %q as %q", test.with, got.Method, got.body, got.Header.Get("Content-Type"))
		}
	}
}

func TestLineBreakInAHeaderValueStaysInItsHeader(t *testing.T) {
	server := receive(t, nil)
	if r := call(t, settings{"url": server.URL, "headers": settings{"X-Reason": "first\r\nX-Second: line\x00\n", "Host": "hooks.example"}}); r.err != nil {
		t.Fatal(r.err)
	}
	if got := server.requests()[0]; got.Header.Get("X-Reason") != "first X-Second: line" || got.Header.Get("X-Second") != "" || got.Host != "hooks.example" {
		t.Errorf("host %s, headers %v", got.Host, got.Header)
	}
}

func TestWhichRepliesAreRetried(t *testing.T) {
	for _, test := range []struct {
		status     int
		retryAfter string
		retry      bool
		after      time.Duration
	}{
		{400, "", false, 0}, {404, "5", false, 0}, {408, "", true, 0}, {500, "soon", true, 0}, {503, "-1", true, 0},
		{429, "7", true, 7 * time.Second}, {429, "0.5", true, 500 * time.Millisecond}, {429, "1e99", true, 24 * time.Hour},
		{503, "Mon, 11 Apr 2022 22:00:09 GMT", true, 9 * time.Second},
	} {
		r := call(t, settings{"url": receive(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", "Mon, 11 Apr 2022 22:00:00 GMT")
			w.Header().Set("Retry-After", test.retryAfter)
			http.Error(w, "invalid_payload", test.status)
		}).URL})
		if retry, after := engine.Retryable(r.err); r.err == nil || retry != test.retry || after != test.after || r.Status != test.status || !strings.HasSuffix(r.err.Error(), "invalid_payload") {
			t.Errorf("%+v: retry = %t after %s: %v", test, retry, after, r.err)
		}
	}
}

func TestSilentServerCostsOneAttempt(t *testing.T) {
	server := receive(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if r := call(t, settings{"url": server.URL, "attemptTimeout": "20ms"}); !retried(r.err) || !strings.Contains(r.shown, "no reply within 20ms") {
		t.Error(r.shown)
	}
}

func TestEndlessReplyIsCut(t *testing.T) {
	r := call(t, settings{"url": receive(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("€", 1000))
		}
	}).URL})
	if r.err != nil || !r.Truncated || r.Body != strings.Repeat("€", 2048/3) {
		t.Errorf("%d bytes kept, truncated = %t, error %v", len(r.Body), r.Truncated, r.err)
	}
}

func TestSecretsAreNeverShown(t *testing.T) {
	echo := func(status int, padding int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(status)
			_, token, _ := strings.Cut(r.Header.Get("X-Token"), " ")
			fmt.Fprint(w, strings.Repeat(".", padding), token, r.RequestURI, url.QueryEscape(r.RequestURI), r.URL.Query().Get("sig"),
				strings.ReplaceAll(r.URL.Path, "/", `\/`), r.Header.Get("Authorization"))
		}
	}
	for name, reply := range map[string]http.HandlerFunc{
		"echo in a success": echo(200, 0), "echo in a failure": echo(500, 0), "echo across the cut": echo(200, 2040),
		"dropped connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"broken redirect": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/%zz"+r.RequestURI)
			w.WriteHeader(http.StatusTemporaryRedirect)
		},
	} {
		host := receive(t, reply).Listener.Addr().String()
		r := call(t, settings{"url": "http://bot:hunter2pw@" + host + "/services/hunter2path?sig=hunter2%2Fquery", "headers": settings{"X-Token": "Bearer hunter2token"}})
		if strings.Contains(r.shown, "hunter") || strings.Contains(r.shown, "Ym90Omh1") || !strings.Contains(r.shown, host) {
			t.Errorf("%s: %s", name, r.shown)
		}
	}
}

func TestRedirects(t *testing.T) {
	elsewhere := receive(t, nil)
	for _, test := range []struct {
		status   int
		to       string
		followed bool
	}{{307, "/new", true}, {308, "/new", true}, {301, "/new", false}, {302, "/new", false}, {303, "/new", false}, {307, elsewhere.URL, false}, {307, "/old", false}} {
		server := receive(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/old" {
				http.Redirect(w, r, test.to, test.status)
			}
		})
		r := call(t, settings{"url": server.URL + "/old", "body": "hello", "headers": settings{"X-Key": "key"}})
		last := server.requests()[len(server.requests())-1]
		if (r.err == nil) != test.followed || retried(r.err) || (last.URL.Path == "/new") != test.followed || last.body != "hello" || last.Header.Get("X-Key") != "key" || last.Referer() != "" {
			t.Errorf("%+v ended with %s %s %q: %v", test, last.Method, last.URL, last.body, r.err)
		}
	}
	if len(elsewhere.requests()) > 0 {
		t.Error("another server got the request")
	}
}

func TestPrivateAuthority(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	if r := call(t, settings{"url": server.URL}); retried(r.err) || !strings.Contains(r.shown, "give its certificate as ca") {
		t.Errorf("without ca: %v", r.err)
	}
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	if r := call(t, settings{"url": server.URL, "ca": string(ca)}); r.err != nil {
		t.Errorf("with ca: %v", r.err)
	}
}

func TestProxy(t *testing.T) {
	server, proxy := receive(t, nil), receive(t, nil)
	if r := call(t, settings{"url": server.URL + "/hook", "proxy": "http://me:password@" + proxy.Listener.Addr().String()}); r.err != nil {
		t.Fatal(r.err)
	}
	if got := proxy.requests(); len(got) != 1 || got[0].RequestURI != server.URL+"/hook" || got[0].Header.Get("Proxy-Authorization") == "" {
		t.Errorf("the proxy got %v", got)
	}
}

func TestBadSettingsAreNamedButNotQuoted(t *testing.T) {
	for _, test := range []struct {
		with settings
		want string
	}{
		{settings{"url": ""}, "url: is required"},
		{settings{"url": "hooks.example/hunter2"}, "url: must begin with https://"},
		{settings{"url": "https://hooks.example/hunter2%zz"}, "url: is not a URL"},
		{settings{"url": "https:///hunter2"}, "url: names no host"},
		{settings{"proxy": "ftp://hunter2"}, "proxy: must begin with"},
		{settings{"signingSecret": "hunter2!"}, "signingSecret: is not base64"},
		{settings{"ca": "/certs/ca.crt"}, "ca: holds no PEM"},
		{settings{"headers": settings{"X Key": "hunter2"}}, "headers.X Key: is not a header name"},
		{settings{"json": settings{}, "body": "a"}, "body: cannot be used together"},
		{settings{"method": "GET", "body": "a"}, "method: GET sends no body"},
		{settings{"json": `{"a": 1}`}, "json: is text"},
	} {
		test.with["url"] = cmp.Or(test.with["url"], any("https://hooks.example"))
		config, _ := json.Marshal(test.with)
		if err := webhook.New(nil).Validate(t.Context(), config); err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error = %v, want %q", config, err, test.want)
		}
	}
}
