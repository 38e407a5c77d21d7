package awsx

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// regionPrefix matches a region, also at the start of a zone such as us-west-2-lax-1a.
var regionPrefix = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+){1,2}-[0-9]{1,2}`)

func isRegion(name string) bool { return name != "" && regionPrefix.FindString(name) == name }

func (c *Clients) chooseRegion(hint string) string {
	// The hint ends up in a host name, and may come from a message or a Node.
	if !isRegion(hint) {
		hint = ""
	}
	if name := cmp.Or(c.base.Region, hint, c.queueRegion); name != "" || c.nodes == nil {
		return name
	}
	for _, node := range c.nodes.All() {
		if in := kube.InstanceOf(node); in.Provider == Provider {
			if name := regionPrefix.FindString(cmp.Or(in.Zone, in.Region)); name != "" {
				return name
			}
		}
	}
	return ""
}

// ownEndpoint matches the hosts that the SDK would not choose by itself: FIPS, dual-stack and VPC endpoints.
var ownEndpoint = regexp.MustCompile(`^(sqs-fips\.[a-z0-9-]+\.amazonaws\.com|sqs(-fips)?\.[a-z0-9-]+\.api\.aws|vpce-[a-z0-9-]+\.sqs(-fips)?\.[a-z0-9-]+\.vpce\.amazonaws\.com(\.cn)?)$`)

// endpointOfQueue returns the endpoint that a queue's URL asks for, or "". The SDK itself ignores the URL's host.
func endpointOfQueue(queueURL string) string {
	if parsed, err := url.Parse(queueURL); err == nil && ownEndpoint.MatchString(parsed.Host) {
		return "https://" + parsed.Host
	}
	return ""
}

// regionOfQueue reads sqs.REGION.amazonaws.com and its legacy, FIPS, VPC endpoint and partition variants.
func regionOfQueue(queueURL string) string {
	parsed, err := url.Parse(queueURL)
	if err != nil {
		return ""
	}
	labels := strings.Split(parsed.Hostname(), ".")
	for i := 1; i < len(labels); i++ {
		switch {
		case strings.HasPrefix(labels[i-1], "sqs") && isRegion(labels[i]):
			return labels[i]
		case labels[i] == "queue" && isRegion(labels[i-1]):
			return labels[i-1]
		}
	}
	return ""
}
