// Command reader is a plugin that reaches the Kubernetes API as the plugin manual says: it reads the ConfigMap that is named after its pod.
package main

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

func main() {
	sdk.Serve(sdk.Define(sdk.Definition[sdk.None, map[string]string]{
		Name: "read", Summary: "Reads the pod's ConfigMap.", Traits: sdk.NeedsPod,
		Run: func(ctx context.Context, call *sdk.Call, _ sdk.None) (map[string]string, error) {
			config, err := rest.InClusterConfig()
			if err != nil {
				return nil, sdk.Permanent(err)
			}
			client, err := kube.New(config)
			if err != nil {
				return nil, sdk.Permanent(err)
			}
			found, err := client.ConfigMaps(call.Pod.Namespace).Get(ctx, call.Pod.Name)
			if err != nil {
				return nil, err
			}
			return found.Data, nil
		},
	}))
}
