package daemon

import (
	"fmt"
	"net"
	"net/http"
	"time"
)

// listen serves the handler on an address until stop is called.
func listen(address string, handler http.Handler) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serving metrics and probes; choose another address with --listen: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it fails only once stopped
	return func() { _ = server.Close() }, nil
}
