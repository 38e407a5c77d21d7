package lab

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"sync"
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
		go func() { _ = server.ServeTLS(l, "", "") }()
		return "https://" + l.Addr().String(), nil
	}
	go func() { _ = server.Serve(l) }()
	return "http://" + l.Addr().String(), nil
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
