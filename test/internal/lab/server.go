package lab

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// newServer returns a server that keeps quiet about clients that get killed.
func newServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: quiet}
}

var quiet = log.New(io.Discard, "", 0)

// serve runs the server on a loopback port until it is closed, and returns its URL.
func serve(server *http.Server) (string, error) {
	l, err := listen()
	if err != nil {
		return "", fmt.Errorf("listening on loopback: %w", err)
	}
	if server.TLSConfig != nil {
		go func() { _ = server.ServeTLS(severable{l}, "", "") }()
		return "https://" + l.Addr().String(), nil
	}
	go func() { _ = server.Serve(l) }()
	return "http://" + l.Addr().String(), nil
}

type severable struct{ net.Listener }

func (l severable) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &severableConn{Conn: conn}, err
}

// severableConn loses all that is sent either way once it is severed, and stays open.
type severableConn struct {
	net.Conn
	severed atomic.Bool
}

func (c *severableConn) Read(data []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(data); err != nil || !c.severed.Load() {
			return n, err
		}
	}
}

func (c *severableConn) Write(data []byte) (int, error) {
	if c.severed.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

// journal is a list that is safe for concurrent use.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entries ...T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entries...)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}
