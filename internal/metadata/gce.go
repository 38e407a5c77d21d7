package metadata

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"os"
)

// linkLocal is where GCE and Azure serve metadata. An address needs no DNS,
// which may be among the pods being drained.
const linkLocal = "169.254.169.254"

// GCE reads the Compute Engine metadata server.
type GCE struct {
	client *Client
	base   string
}

// GCE returns a reader that follows GCE_METADATA_HOST.
func (c *Client) GCE() GCE {
	return GCE{c, "http://" + cmp.Or(os.Getenv("GCE_METADATA_HOST"), linkLocal) + "/computeMetadata/v1/instance/"}
}

// Get reads one of the instance's keys, and returns the reply's header too.
func (g GCE) Get(ctx context.Context, key string, query url.Values) ([]byte, http.Header, error) {
	address := g.base + key
	if len(query) > 0 {
		address += "?" + query.Encode()
	}
	return g.client.exchange(ctx, http.MethodGet, address, http.Header{"Metadata-Flavor": {"Google"}}, nil)
}
