// Package kubetest is an in-memory Kubernetes API server with a kubelet, for
// unit tests and the demo. It needs no sockets and no goroutines of its own, so
// it works in virtual time. It has no scheduler and no controllers: a budget's
// status is what its test says, less the evictions since.
package kubetest

import (
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/lastcall-dev/lastcall/internal/kube"
)

// Cluster is an [http.Handler] and an [http.RoundTripper] that serves the
// resources of [kube.Client]. Its fixtures panic on a mistake in their use.
type Cluster struct {
	client *kube.Client

	mu      sync.Mutex
	tables  map[string]*table
	version int64
	serial  int

	fates     map[types.UID]*Fate
	stopping  map[types.UID]bool
	deadNodes map[string]bool
	started   time.Time
	lag       time.Duration

	requests     []Request
	interceptors []*Interceptor
	dropped      chan struct{}
}

// New makes an empty cluster. Under synctest, call it inside the bubble.
func New() *Cluster {
	c := &Cluster{
		tables: newTables(), version: 1, dropped: make(chan struct{}),
		fates: map[types.UID]*Fate{}, deadNodes: map[string]bool{}, stopping: map[types.UID]bool{}, started: time.Now(),
	}
	c.client = c.ClientAs(kube.FieldManager)
	return c
}

// Config reaches the cluster inside this process. Its host is never dialled.
func (c *Cluster) Config() *rest.Config {
	return &rest.Config{
		Host: "http://127.0.0.1:1", Transport: c,
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON},
	}
}

// Client returns the cluster's usual client.
func (c *Cluster) Client() *kube.Client { return c.client }

// ClientAs returns a client whose requests carry the name as [Request.User].
func (c *Cluster) ClientAs(user string) *kube.Client {
	config := c.Config()
	config.UserAgent = user
	return must(kube.New(config))
}

var _ interface {
	http.Handler
	http.RoundTripper
} = (*Cluster)(nil)

func must[T any](v T, err error) T {
	if err != nil {
		panic("kubetest: " + err.Error())
	}
	return v
}
