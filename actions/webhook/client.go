package webhook

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// connectTimeout leaves time for a second attempt within the default ten seconds.
const connectTimeout = 4 * time.Second

// newClient makes a client for one attempt. Requests are weeks apart, so a kept
// connection would only be a dead one, and a rotated CA is picked up this way.
func newClient(c config) (*http.Client, error) {
	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:    connectTimeout,
		DisableKeepAlives:      true,
		ForceAttemptHTTP2:      true,
		MaxResponseHeaderBytes: 64 << 10,
	}
	proxy, err := c.proxy()
	if proxy != nil {
		transport.Proxy = http.ProxyURL(proxy)
	}
	if c.CA != "" {
		roots, rootsErr := x509.SystemCertPool()
		if rootsErr != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM([]byte(c.CA))
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return &http.Client{Transport: transport, CheckRedirect: followSafely}, err
}

// followSafely stops where net/http would give our headers and body to another
// server, or drop the body and report the success of a GET.
func followSafely(next *http.Request, via []*http.Request) error {
	const mostRedirects = 5
	first := via[0]
	if next.Method != first.Method || next.URL.Scheme != first.URL.Scheme || !strings.EqualFold(next.URL.Host, first.URL.Host) || len(via) > mostRedirects {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Referer")
	return nil
}

// transportError keeps only the scrubbed text of err, so that nothing can unwrap its way to the URL.
func transportError(err error, hide func(string) string) error {
	plain := errors.New(humanize.Clip(hide(withoutURL(err).Error()), longestExcerpt))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return engine.Permanent(fmt.Errorf("%w; if the server has a private authority, give its certificate as ca", plain))
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return engine.Permanent(plain)
	}
	return plain
}
