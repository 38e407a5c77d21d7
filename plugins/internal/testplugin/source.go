package testplugin

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

// Order is the content of the file that a source of this plugin reads.
type Order struct {
	// Do is "crash", "hang", "end" or "fail". Otherwise the notices are reported.
	Do      string
	Notices []sdk.Notice
}

type sourceConfig struct {
	Path  string `json:"path" required:"true" doc:"The file to obey."`
	Token string `json:"token" secret:"true" doc:"A secret, which a failure gives away."`
}

// obedient is named after its role.
func obedient(role sdk.Role) *sdk.Source {
	return sdk.DefineSource(sdk.SourceDefinition[sourceConfig]{
		Name: string(role), Summary: "Obeys a file.", Role: role, Events: []sdk.EventType{sdk.SpotInterruption, "gpu-fault"}, MaxSilence: 2 * time.Second,
		Validate: func(c sourceConfig) error {
			if c.Path == "/" {
				return sdk.Invalid("path", "is a folder")
			}
			return nil
		},
		Watch: func(ctx context.Context, w *sdk.Watcher, c sourceConfig) error {
			ctx, end := context.WithCancel(ctx)
			defer end()
			return w.Poll(ctx, 50*time.Millisecond, func(context.Context) ([]sdk.Notice, error) {
				var order Order
				data, err := os.ReadFile(c.Path)
				if err == nil {
					err = json.Unmarshal(data, &order)
				}
				switch order.Do {
				case "crash":
					os.Exit(3)
				case "hang":
					time.Sleep(time.Hour)
				case "end":
					end()
				case "fail":
					err = errors.New("the provider refused " + c.Token)
				}
				return order.Notices, err
			})
		},
	})
}
