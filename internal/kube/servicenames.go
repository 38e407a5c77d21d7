package kube

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-dev/lastcall/engine"
)

// ResolvingServices are the permissions of [Client.ResolveService].
var ResolvingServices = []engine.Permission{Allow("services", "get"), Allow("endpointslices.discovery.k8s.io", "list")}

// ServiceName is what a host name says of a Service. Hostname picks a pod of a headless one.
type ServiceName struct{ Hostname, Service, Namespace string }

var (
	shortServiceName = regexp.MustCompile(`^([a-z0-9-]+)(?:\.([a-z0-9-]+))?$`)
	fullServiceName  = regexp.MustCompile(`^(?:([a-z0-9-]+)\.)?([a-z0-9-]+)\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?$`)
)

// ParseServiceName reports whether a host name may be a Service's, for a pod in the given namespace.
// Three labels without "svc" are not, so that a cloud's API never waits for the API server.
func ParseServiceName(host, namespace string) (ServiceName, bool) {
	if parts := fullServiceName.FindStringSubmatch(host); parts != nil {
		return ServiceName{Hostname: parts[1], Service: parts[2], Namespace: parts[3]}, true
	}
	if parts := shortServiceName.FindStringSubmatch(host); parts != nil {
		return ServiceName{Service: parts[1], Namespace: cmp.Or(parts[2], namespace)}, true
	}
	return ServiceName{}, false
}

// ResolveService returns the addresses that cluster DNS would.
func (c *Client) ResolveService(ctx context.Context, name ServiceName) ([]netip.Addr, error) {
	service, err := c.Services(name.Namespace).GetCached(ctx, name.Service)
	switch {
	case err != nil:
		return nil, err
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return net.DefaultResolver.LookupNetIP(ctx, "ip", service.Spec.ExternalName)
	case service.Spec.ClusterIP != corev1.ClusterIPNone && name.Hostname == "":
		return parseAddresses(service.Spec.ClusterIPs), nil
	}
	slices, err := c.EndpointSlices(name.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + name.Service})
	var addresses []netip.Addr
	for _, slice := range slices {
		for _, endpoint := range slice.Endpoints {
			ready := endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
			named := name.Hostname == "" || endpoint.Hostname != nil && *endpoint.Hostname == name.Hostname
			if ready && named {
				addresses = append(addresses, parseAddresses(endpoint.Addresses)...)
			}
		}
	}
	return addresses, err
}

func parseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
