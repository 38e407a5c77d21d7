package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// inCluster puts the lab's credentials where a pod has them, the only place in
// which the peer looks. It runs in a mount namespace that ends with the process.
const inCluster = `set -e
mount -n -t tmpfs tmpfs /var/run
account=/var/run/secrets/kubernetes.io/serviceaccount
mkdir -p "$account"
printf %s "$LAB_TOKEN" >"$account/token"
printf %s "$LAB_CA" >"$account/ca.crt"
exec "$@"`

// startPeer starts aws-node-termination-handler, with both of its endpoints on the stand-in.
func startPeer(binary string, tuned bool, s *stage, user *lab.User, c *cloud) (*lab.Process, error) {
	server, err := url.Parse(user.Config.Host)
	if err != nil {
		return nil, err
	}
	args := []string{
		"--map-root-user", "--mount", "sh", "-c", inCluster, "sh", binary,
		"--metadata-url=" + c.server.URL, "--aws-endpoint=" + c.server.URL, "--node-name=" + s.nodes[0].Name,
	}
	if c.queueURL != "" {
		args = append(args, "--enable-sqs-termination-draining", "--queue-url="+c.queueURL)
	}
	if tuned {
		args = append(args, "--kube-api-qps=1000", "--kube-api-burst=2000", "--workers=500")
	}
	return lab.StartProcess(lab.Command{Program: "unshare", Args: args, Env: append([]string{
		"KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port(),
		"LAB_TOKEN=" + user.Config.BearerToken, "LAB_CA=" + string(user.Config.CAData),
	}, c.env...)})
}

const instanceFormat = `<DescribeInstancesResponse><reservationSet><item><instancesSet><item>
<instanceId>%s</instanceId><privateDnsName>%s</privateDnsName><instanceType>m5.4xlarge</instanceType>
<instanceState><name>running</name></instanceState><placement><availabilityZone>%sa</availabilityZone></placement>
<tagSet><item><key>aws-node-termination-handler/managed</key><value>true</value></item></tagSet>
</item></instancesSet></item></reservationSet></DescribeInstancesResponse>`

// withEC2 adds DescribeInstances, through which the peer finds an instance's Node.
func withEC2(next http.Handler, nodes []*corev1.Node) http.Handler {
	names := map[string]string{}
	for _, node := range nodes {
		names[lab.InstanceID(node)] = node.Name
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The signature's scope names the service.
		if !strings.Contains(r.Header.Get("Authorization"), "/ec2/") {
			next.ServeHTTP(w, r)
			return
		}
		id := r.FormValue("InstanceId.1")
		time.Sleep(awsLatency)
		if names[id] == "" {
			http.Error(w, "only DescribeInstances of one known instance is served", http.StatusBadRequest)
			return
		}
		_, _ = fmt.Fprintf(w, instanceFormat, id, names[id], lab.Region)
	})
}
