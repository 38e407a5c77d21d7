package httpsource

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/lastcall-dev/lastcall/internal/serve"
)

// probe posts to the source's port on this machine. It sends no token, so it starts nothing and gives nothing away.
func (s *source) probe(ctx context.Context) error {
	host, port, _ := net.SplitHostPort(s.Listen) // it has been validated
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	address := net.JoinHostPort(host, port)
	scheme, transport := "http", &http.Transport{DisableKeepAlives: true}
	if s.TLS != nil {
		own, err := s.certificate(nil)
		if err != nil {
			return err
		}
		scheme, transport.TLSClientConfig = "https", trustingOnly(own)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, scheme+"://"+address+"/v1/events", nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return fmt.Errorf("%w at %s: %w", serve.ErrNoAnswer, address, failed.Err)
	} else if err != nil {
		return fmt.Errorf("%w at %s: %w", serve.ErrOtherServer, address, err)
	}
	defer response.Body.Close()
	var got answer
	_ = json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&got) // another server's body leaves it empty
	switch got.Error {
	case tokenNeeded:
		return nil
	case tokenUnreadable:
		return errors.New(tokenUnreadable)
	}
	return fmt.Errorf("%w at %s, with %s", serve.ErrOtherServer, address, response.Status)
}

// trustingOnly checks for the very certificate, since that names a Service and not this machine.
func trustingOnly(own *tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		if !bytes.Equal(state.PeerCertificates[0].Raw, own.Certificate[0]) {
			return errors.New("its certificate is not the one in certFile")
		}
		return nil
	}}
}
