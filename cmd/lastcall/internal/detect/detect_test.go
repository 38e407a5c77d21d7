package detect

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-dev/lastcall/internal/metadata"
	rig "github.com/lastcall-dev/lastcall/test/fakes/metadatatest"
	"github.com/lastcall-dev/lastcall/test/standin/azure"
	"github.com/lastcall-dev/lastcall/test/standin/gce"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// As on a real machine, one service gets all three probes.
func TestCloudIsKnownByItsAnswer(t *testing.T) {
	hopLimited := func(v1 bool) http.Handler {
		s := imds.New("i-0abc")
		s.Override(imds.TokenPath, wire.Hang)
		if v1 {
			s.AllowV1()
		}
		return s
	}
	tests := map[string]struct {
		service     func() http.Handler
		want, fault string
	}{
		"EC2":                  {func() http.Handler { return imds.New("i-0abc") }, "imds", ""},
		"EC2 with IMDSv1":      {func() http.Handler { return hopLimited(true) }, "imds", ""},
		"EC2 one hop too far":  {func() http.Handler { return hopLimited(false) }, "", "hop limit"},
		"GCE":                  {func() http.Handler { return gce.NewMetadata("p", "z", "vm") }, "gce", ""},
		"Azure":                {func() http.Handler { return azure.New("vm") }, "azure", ""},
		"silence":              {func() http.Handler { return http.HandlerFunc(wire.Hang) }, "", "name a source"},
		"a page for every URL": {func() http.Handler { return wire.Reply(200, "<html>") }, "", "name a source"},
	}
	rig.Confine(t)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				got, err := cloud(t.Context(), metadata.NewClient(wire.Transport{Handler: test.service()}))
				rig.WantError(t, err, test.fault)
				if took := time.Since(began); got != test.want || took > 4*time.Second {
					t.Errorf("got %q after %s", got, took)
				}
			})
		})
	}
}

func TestCloudFollowsTheEnvironment(t *testing.T) {
	tests := map[string]struct {
		variable, scheme string
		service          http.Handler
	}{
		"imds":  {"AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://", imds.New("i-0abc")},
		"gce":   {"GCE_METADATA_HOST", "", gce.NewMetadata("p", "z", "vm")},
		"azure": {"LASTCALL_AZURE_METADATA_ENDPOINT", "http://", azure.New("vm")},
	}
	for want, test := range tests {
		t.Run(want, func(t *testing.T) {
			rig.Confine(t)
			server := httptest.NewServer(test.service)
			defer server.Close()
			t.Setenv(test.variable, test.scheme+server.Listener.Addr().String())
			if got, err := Cloud(t.Context()); got != want {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
}
