// Package wire converts between the engine's types and the plugin protocol, for
// both the SDK and the host.
package wire

import (
	"context"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// The handshake, as plugin.proto describes it.
const (
	Version     = 1
	CookieKey   = "LASTCALL_PLUGIN"
	CookieValue = "action"
)

// MaxMessage is the size of the largest message that the host accepts.
const MaxMessage = 1 << 20

// maxLine bounds an error, a log line or an attribute.
const maxLine = 4 << 10

// Handshake is the same for the host and for plugins.
func Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: Version, MagicCookieKey: CookieKey, MagicCookieValue: CookieValue}
}

// Server is all that a plugin serves.
type Server interface {
	pb.PluginServiceServer
	pb.SourceServiceServer
}

// Plugins is the set that go-plugin serves. The host passes nil.
func Plugins(server Server) plugin.PluginSet {
	return plugin.PluginSet{"actions": &service{server: server}}
}

type service struct {
	plugin.NetRPCUnsupportedPlugin
	server Server
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	pb.RegisterPluginServiceServer(server, s.server)
	pb.RegisterSourceServiceServer(server, s.server)
	return nil
}

func (*service) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.New("the host uses the connection directly")
}

// Text makes s fit for protobuf, which refuses a whole message over one byte that is not UTF-8.
func Text(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// Line is [Text], cut to a length that suits a log.
func Line(s string) string {
	if len(s) > maxLine {
		// Cut between words, so that half a secret is not left for redaction to miss.
		s = s[:strings.LastIndexAny(s[:maxLine], " \t\n,")+1] + "[cut: too long]"
	}
	return Text(s)
}

func texts(m map[string]string) map[string]string {
	out := make(map[string]string, len(m))
	for key, value := range m {
		out[Text(key)] = Text(value)
	}
	return out
}

func encodeTime(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

func decodeTime(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// JSON is nil for empty text.
func JSON(text string) []byte {
	if text == "" {
		return nil
	}
	return []byte(text)
}

func keyOf[K, V comparable](m map[K]V, want V) (key K) {
	for k, v := range m {
		if v == want {
			return k
		}
	}
	return key
}
