package daemon

import (
	"context"
	"net"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/servicedns"
)

// ResolveServices has the whole process look up Services through the API server, and its plugins too.
func ResolveServices(d *deps.Deps) {
	client, namespace, log := d.Kube, d.PodNamespace, d.Log
	d.LookupService = func(ctx context.Context, host string) ([]netip.Addr, bool) {
		name, possible := kube.ParseServiceName(host, namespace)
		if !possible {
			return nil, false
		}
		addresses, err := client.ResolveService(ctx, name)
		if err != nil && !apierrors.IsNotFound(err) {
			log.Warn("cannot look up a host as a Service, so only DNS is asked", "error", err)
		}
		return addresses, len(addresses) > 0
	}
	net.DefaultResolver = servicedns.Resolver(d.LookupService)
}
