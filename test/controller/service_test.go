package controller_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// service spreads connections over those of several replicas that accept them, as a Service does.
func (r *rig) service(replicas int) (address string, backends []string) {
	for range replicas {
		backend, err := lab.FreeAddr()
		lab.Check(r.t, err)
		backends = append(backends, backend)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Check(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	var turn atomic.Int32
	forward := func(client net.Conn) {
		defer client.Close()
		for first, i := int(turn.Add(1)), 0; i < replicas; i++ {
			if server, err := net.Dial("tcp", backends[(first+i)%replicas]); err == nil {
				var copying sync.WaitGroup
				copying.Go(func() { _, _ = io.Copy(server, client); _ = server.Close() })
				copying.Go(func() { _, _ = io.Copy(client, server); _ = client.Close() })
				copying.Wait()
				return
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return listener.Addr().String(), backends
}
