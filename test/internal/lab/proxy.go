package lab

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// Proxy stands between one user and the API server, so that a test can have an
// outage of its own on a shared control plane.
type Proxy struct {
	// User reaches the API server through the proxy.
	*User

	server  *http.Server
	backend *httputil.ReverseProxy
	calls   journal[Call]
	conns   sync.Map // of *severableConn

	mu        sync.Mutex
	hung      chan struct{} // closed by Restore; nil when not hung
	up        context.Context
	cut       context.CancelFunc
	intercept func(http.ResponseWriter, *http.Request) bool
}

// StartProxy starts a proxy that forwards the user's requests.
func (cp *ControlPlane) StartProxy(user *User) (*Proxy, error) {
	target, err := url.Parse(user.Config.Host)
	if err != nil {
		return nil, fmt.Errorf("starting a proxy: %w", err)
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(user.Config))
	if err != nil {
		return nil, fmt.Errorf("starting a proxy: %w", err)
	}
	// Clients send their token only over TLS.
	certificate, err := tls.X509KeyPair(cp.cert, cp.key)
	if err != nil {
		return nil, fmt.Errorf("starting a proxy: %w", err)
	}
	p := &Proxy{backend: &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}}
	p.backend.ModifyResponse = func(r *http.Response) error {
		r.Body = gatedBody{ReadCloser: r.Body, wait: func() { p.waitWhileHung(r.Request.Context()) }}
		p.waitWhileHung(r.Request.Context())
		return nil
	}
	p.up, p.cut = context.WithCancel(context.Background())
	p.server = newServer(http.HandlerFunc(p.forward))
	p.server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	p.server.ConnState = func(conn net.Conn, state http.ConnState) {
		if conn = conn.(*tls.Conn).NetConn(); state == http.StateClosed {
			p.conns.Delete(conn)
		} else {
			p.conns.Store(conn, nil)
		}
	}
	host, err := serve(p.server)
	if err == nil {
		p.User, err = cp.newUser(user.Name, host, user.Config.BearerToken)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.Cut()
	_ = p.server.Close()
}

// Calls returns the requests that have reached the proxy, without headers and bodies.
func (p *Proxy) Calls() []Call { return p.calls.all() }

// Cut breaks open requests, watches among them, and each new one until Restore.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
}

// Hang holds back requests, replies and watch events until Restore.
func (p *Proxy) Hang() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hung == nil {
		p.hung = make(chan struct{})
	}
}

// Sever makes the open connections go dead with no reset, as when a load balancer forgets them. New ones work.
func (p *Proxy) Sever() {
	for conn := range p.conns.Range {
		conn.(*severableConn).severed.Store(true)
	}
}

// Restore ends Cut and Hang.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hung != nil {
		close(p.hung)
		p.hung = nil
	}
	if p.up.Err() != nil {
		p.up, p.cut = context.WithCancel(context.Background())
	}
}

// Intercept shows each request to the function first, which returns true if it
// has answered it. It may block. Nil removes it.
func (p *Proxy) Intercept(intercept func(http.ResponseWriter, *http.Request) (answered bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	p.calls.add(Call{Time: time.Now(), Method: r.Method, Path: r.URL.RequestURI()})
	p.mu.Lock()
	up, intercept := p.up, p.intercept
	p.mu.Unlock()

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(up, cancel)()
	p.waitWhileHung(ctx)
	if up.Err() != nil || ctx.Err() != nil {
		panic(http.ErrAbortHandler)
	}
	r = r.WithContext(ctx)
	if intercept == nil || !intercept(w, r) {
		p.backend.ServeHTTP(w, r)
	}
}

func (p *Proxy) waitWhileHung(ctx context.Context) {
	p.mu.Lock()
	hung := p.hung
	p.mu.Unlock()
	if hung != nil {
		select {
		case <-hung:
		case <-ctx.Done():
		}
	}
}

// gatedBody waits before it hands over what it has read.
type gatedBody struct {
	io.ReadCloser
	wait func()
}

func (b gatedBody) Read(data []byte) (int, error) {
	defer b.wait()
	return b.ReadCloser.Read(data)
}
