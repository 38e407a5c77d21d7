package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/standin/aws"
	"github.com/lastcall-dev/lastcall/test/standin/gce"
	"github.com/lastcall-dev/lastcall/test/standin/imds"
	"github.com/lastcall-dev/lastcall/test/standin/wire"
)

// awsLatency is the round trip of every AWS call.
const awsLatency = 20 * time.Millisecond

// channel is a way in which notices reach a handler.
type channel struct {
	source   string
	provider lab.Cloud
	open     func([]*corev1.Node) *cloud
	// config is added to lastcall's, which otherwise names only the source.
	config string
}

var (
	overIMDS = channel{"imds", lab.AWS, openIMDS, ""}
	overGCE  = channel{"gce", lab.GCE, openGCE, ""}
	overSQS  = channel{"sqs", lab.AWS, openSQS, ""}
)

// cloud is a stand-in, on loopback, for the provider of some nodes.
type cloud struct {
	server *httptest.Server
	// env points a handler at the stand-in.
	env []string
	// queueURL is empty for a metadata service.
	queueURL string
	// interrupt gives notice for every node.
	interrupt func()
	// polled is closed when a handler first looks for a notice.
	polled chan struct{}
}

func serveCloud(handler http.Handler, isPoll func(*http.Request) bool) *cloud {
	c := &cloud{polled: make(chan struct{})}
	first := sync.OnceFunc(func() { close(c.polled) })
	c.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isPoll(r) {
			first()
		}
		handler.ServeHTTP(w, r)
	}))
	return c
}

func (c *cloud) close() {
	c.server.CloseClientConnections()
	c.server.Close()
}

func openIMDS(nodes []*corev1.Node) *cloud {
	id := lab.InstanceID(nodes[0])
	service := imds.New(id)
	// The peer reads these as it starts.
	service.Override("instance-identity/document", wire.Reply(http.StatusOK, fmt.Sprintf(`{"instanceId": %q, "region": %q}`, id, lab.Region)))
	service.Set("instance-life-cycle", "spot")
	service.Set("local-hostname", nodes[0].Name)

	c := serveCloud(service, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, imds.SpotPath) })
	c.env = []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + c.server.URL}
	c.interrupt = func() { service.Spot("terminate", time.Now().Add(2*time.Minute)) }
	return c
}

func openGCE(nodes []*corev1.Node) *cloud {
	service := gce.NewMetadata("lab-project", "us-central1-a", nodes[0].Name)
	c := serveCloud(service, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, gce.PreemptedKey) })
	c.env = []string{"GCE_METADATA_HOST=" + c.server.Listener.Addr().String()}
	c.interrupt = service.Preempt
	return c
}

func openSQS(nodes []*corev1.Node) *cloud {
	region := aws.New()
	region.SetLatency(awsLatency)
	queue := region.AddQueue("notices", aws.QueueOptions{})
	c := serveCloud(withEC2(region, nodes), func(r *http.Request) bool {
		return strings.HasSuffix(r.Header.Get("X-Amz-Target"), "ReceiveMessage")
	})
	c.env, c.queueURL = aws.Env(c.server.URL), queue.URL
	c.interrupt = func() {
		for _, node := range nodes {
			// The peer tells events apart by the envelope's id, which the stand-in does not vary.
			const fixedID = "00000000-0000-4000-8000-000000000000"
			queue.Send(strings.Replace(aws.Spot(lab.InstanceID(node), "terminate"), fixedID, uuid.NewString(), 1))
		}
	}
	return c
}
