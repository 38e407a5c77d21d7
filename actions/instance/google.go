package instance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

const (
	computeScope = "https://www.googleapis.com/auth/compute"
	// renewBefore leaves a few tries before a token expires.
	renewBefore = 4 * time.Minute
)

// googleClient holds the process's connections to Google, and its access token.
type googleClient struct {
	http     *http.Client
	metadata metadata.GCE
	cached   atomic.Pointer[oauth2.Token]
}

func newGoogleClient(server metadata.GCE) *googleClient {
	// HTTP/1.1 drops a connection whose call timed out; HTTP/2 would send the retry down it.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: callTimeout}
	return &googleClient{http: &http.Client{Transport: transport, Timeout: callTimeout}, metadata: server}
}

func (g *googleClient) warm(ctx context.Context, log *slog.Logger) {
	for failing := false; ; {
		var err error
		if cached := g.cached.Load(); cached == nil || time.Until(cached.Expiry) < renewBefore {
			_, err = g.renew(ctx)
		}
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("instance.terminate has no fresh credentials", "error", err)
		}
		failing = err != nil
		if !timeutil.Sleep(ctx, warmInterval) {
			return
		}
	}
}

func (g *googleClient) token(ctx context.Context) (*oauth2.Token, error) {
	if cached := g.cached.Load(); cached.Valid() {
		return cached, nil
	}
	return g.renew(ctx)
}

func (g *googleClient) renew(ctx context.Context) (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fetch := g.fromMetadata
	if hasCredentialsFile() {
		fetch = g.fromFile
	}
	token, err := fetch(ctx)
	if err != nil {
		// Flattened, so that its status is not taken for the Compute API's.
		return nil, errors.New("getting Google credentials: " + err.Error() +
			": use Workload Identity, give the VM a service account, or set GOOGLE_APPLICATION_CREDENTIALS")
	}
	g.cached.Store(token)
	return token, nil
}

func hasCredentialsFile() bool {
	_, err := os.Stat(filepath.Join(os.Getenv("HOME"), ".config", "gcloud", "application_default_credentials.json"))
	return err == nil || os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") != ""
}

// fromFile reads the file at each renewal, so that a mounted key can rotate.
func (g *googleClient) fromFile(ctx context.Context) (*oauth2.Token, error) {
	source, err := google.DefaultTokenSource(context.WithValue(ctx, oauth2.HTTPClient, g.http), computeScope)
	if err != nil {
		return nil, err
	}
	return source.Token()
}

// fromMetadata does not use the library, which takes no context here, and
// decides once and for all that it is not on GCE if its first probe fails.
func (g *googleClient) fromMetadata(ctx context.Context) (*oauth2.Token, error) {
	body, _, err := g.metadata.Get(ctx, "service-accounts/default/token", nil)
	if err != nil {
		return nil, fmt.Errorf("asking the metadata server: %w", err)
	}
	var token oauth2.Token
	if json.Unmarshal(body, &token) != nil || token.AccessToken == "" {
		return nil, errors.New("the metadata server's reply has no token")
	}
	token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	return &token, nil
}
