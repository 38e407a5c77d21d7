package servicedns

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"time"
)

// SocketVariable tells a plugin where lastcall looks up Services for it, since a plugin has no client for the API server.
const SocketVariable = "PLUGIN_SERVICES_SOCKET"

// longestQuestion has room for any host name.
const longestQuestion = 512

type reply struct {
	Addresses []netip.Addr
	Found     bool
}

// Serve answers one name on each connection, until the listener is closed.
func Serve(listener net.Listener, lookup Lookup) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go serveOne(conn, lookup)
	}
}

func serveOne(conn net.Conn, lookup Lookup) {
	defer conn.Close()
	deadline := time.Now().Add(patience)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	var name string
	if conn.SetDeadline(deadline) != nil || json.NewDecoder(io.LimitReader(conn, longestQuestion)).Decode(&name) != nil {
		return
	}
	addresses, found := lookup(ctx, name)
	_ = json.NewEncoder(conn).Encode(reply{addresses, found}) // without it, the plugin asks its name server
}

// Through returns the lookup that [Serve] offers at a Unix socket.
func Through(socket string) Lookup {
	return func(ctx context.Context, name string) ([]netip.Addr, bool) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, false
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		var r reply
		if json.NewEncoder(conn).Encode(name) != nil || json.NewDecoder(conn).Decode(&r) != nil {
			return nil, false
		}
		return r.Addresses, r.Found
	}
}
