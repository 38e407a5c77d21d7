package servicedns_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/lastcall-dev/lastcall/internal/servicedns"
)

func lookup(_ context.Context, name string) ([]netip.Addr, bool) {
	return []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}, name == "otel-collector.monitoring"
}

// nodeResolver serves DNS on loopback, and knows only a cloud's API.
func nodeResolver(t *testing.T) net.PacketConn {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 2048); ; {
			n, from, err := conn.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.RecursionAvailable = true, true
			if q := m.Questions[0]; q.Name.String() != "sqs.cloud.test." {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{192, 0, 2, 2}}}}
			}
			answer, _ := m.Pack()
			_, _ = conn.WriteTo(answer, from)
		}
	}()
	return conn
}

func TestServicesAreAnsweredAndOtherNamesGoToTheNodesResolver(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go servicedns.Serve(listener, lookup)

	for process, lookup := range map[string]servicedns.Lookup{"lastcall": lookup, "a plugin": servicedns.Through(socket)} {
		node, resolver := nodeResolver(t), servicedns.Resolver(lookup)
		dial := resolver.Dial
		resolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return dial(ctx, network, node.LocalAddr().String())
		}
		want := func(name, want string) {
			addresses, err := resolver.LookupHost(t.Context(), name)
			if got := fmt.Sprint(slices.Sorted(slices.Values(addresses))); got != want {
				t.Errorf("in %s, %s is %s, want %s: %v", process, name, got, want, err)
			}
		}
		want("OTel-collector.monitoring", "[192.0.2.1 2001:db8::1]")
		want("sqs.cloud.test", "[192.0.2.2]")
		want("nothing.monitoring", "[]")
		node.Close()
		want("otel-collector.monitoring", "[192.0.2.1 2001:db8::1]")
	}
}
