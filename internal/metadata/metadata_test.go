package metadata

import (
	"errors"
	"net/http"
	"testing"
)

func TestDefaultAddressesNeedNoDNSAndNoProxy(t *testing.T) {
	t.Setenv("GCE_METADATA_HOST", "")
	t.Setenv("LASTCALL_AZURE_METADATA_ENDPOINT", "")
	c := NewClient(nil)
	if got := c.GCE().base; got != "http://169.254.169.254/computeMetadata/v1/instance/" {
		t.Errorf("GCE is at %s", got)
	}
	if got := c.Azure("").base; got != "http://169.254.169.254" {
		t.Errorf("Azure is at %s", got)
	}
	t.Setenv("LASTCALL_AZURE_METADATA_ENDPOINT", "http://127.0.0.1:1")
	if got := c.Azure("http://127.0.0.1:2/").base; got != "http://127.0.0.1:2" {
		t.Errorf("the environment overrode the setting: %s", got)
	}
	if transport, ok := c.http.Transport.(*http.Transport); !ok || transport.Proxy != nil {
		t.Error("the client may use a proxy")
	}
}

func FuzzParsers(f *testing.F) {
	f.Add([]byte(`{"DocumentIncarnation":2,"Events":[{"EventId":"a","Resources":["vm"],"DurationInSeconds":-1}]}`))
	f.Add([]byte(`{"name":"set_1","location":"eastus","zone":"1"}`))
	f.Add([]byte("i-0abc\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		events, eventsErr := parseAzureEvents(body)
		in, computeErr := parseAzureCompute(body)
		word, wordErr := Word(body)
		for _, result := range []struct {
			got bool
			err error
		}{{events != nil, eventsErr}, {in.ID != "", computeErr}, {word != "", wordErr}} {
			if result.got == errors.Is(result.err, ErrMalformed) {
				t.Errorf("has a value: %v, with the error %v", result.got, result.err)
			}
		}
	})
}
