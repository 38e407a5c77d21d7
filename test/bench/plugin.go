package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/standin/gce"
)

// pluginArgument makes this program a plugin.
const pluginArgument = "serve-plugin"

// overPlugin is [overGCE] with a source plugin in place of the built-in source. Both hold a request open, so only the way in differs.
func overPlugin(program string) channel {
	return channel{"plugin/gce", lab.GCE, openGCE, fmt.Sprintf(`plugins: {plugin: {command: [%q, %s], env: {HOST: "${GCE_METADATA_HOST}"}}}`, program, pluginArgument)}
}

func servePlugin() {
	sdk.ServePlugin(sdk.Plugin{Sources: []*sdk.Source{sdk.DefineSource(sdk.SourceDefinition[sdk.None]{
		Name: "gce", Summary: "Waits for a preemption.", Role: sdk.Agent, Events: []sdk.EventType{sdk.SpotInterruption},
		Watch: func(ctx context.Context, w *sdk.Watcher, _ sdk.None) error {
			w.Report(nil, nil)
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+os.Getenv("HOST")+"/computeMetadata/v1/instance/"+gce.PreemptedKey+"?wait_for_change=true", nil)
			if err != nil {
				return err
			}
			request.Header.Set("Metadata-Flavor", "Google")
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			if value, err := io.ReadAll(response.Body); string(value) != "TRUE" {
				return errors.Join(fmt.Errorf("got %q", value), err)
			}
			w.Report([]sdk.Notice{{Type: sdk.SpotInterruption, Deadline: time.Now().Add(30 * time.Second)}}, nil)
			<-ctx.Done()
			return nil
		},
	})}})
}
