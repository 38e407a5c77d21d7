package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/transport"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Cluster is the flags that choose a cluster.
type Cluster struct{ kubeconfig, context string }

// ClusterFlags adds --kubeconfig and --context.
func ClusterFlags(cmd *cobra.Command) *Cluster {
	c := &Cluster{}
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", "the kubeconfig file (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	cmd.Flags().StringVar(&c.context, "context", "", "the kubeconfig's context (default: its current one)")
	return c
}

// Connect makes the client, and returns the namespace that its credentials name.
func (c *Cluster) Connect(wrappers ...transport.WrapperFunc) (*kube.Client, string, error) {
	return kube.Connect(c.kubeconfig, c.context, wrappers...)
}
