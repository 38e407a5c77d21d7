// Package aws stands in for SQS, Auto Scaling, a little of EC2 and both Elastic Load
// Balancing APIs in tests, benchmarks and the demo. It speaks their wire protocols, over
// loopback or in memory, and works under virtual time.
package aws

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// Where everything in the stand-in lives.
const (
	Region  = "us-east-1"
	Account = "123456789012"
)

// Cloud is one region of one account. All its methods are safe for concurrent use.
type Cloud struct {
	mu      sync.Mutex
	latency time.Duration
	serial  int
	faults  []*Fault
	calls   []Call
	counts  map[string]int
	onCall  func(Call)

	queues    map[string]*Queue
	groups    map[string]*Group
	instances map[string]*instance
	onGone    func(instance string)
	balancers []*Balancer
	buckets   map[string]*bucket
	ec2       ec2
}

// Call is one request that was answered.
type Call struct {
	// Time is when it took effect.
	Time time.Time
	// Service is sqs, autoscaling, ec2, elb or elbv2.
	Service, Action string
	// Params is the request's body: JSON for SQS, else an unescaped form.
	Params string
	// Error is the code that it failed with, or empty.
	Error string
}

// Fault makes requests fail before they have any effect.
type Fault struct {
	// Action is an action's name, a service's, or empty for all.
	Action string
	// Code is the error, such as Throttling, AccessDenied or InternalFailure.
	Code string
	// Hang gives no answer at all.
	Hang bool
	// Times limits how many requests fail. Zero means until it is lifted.
	Times int
}

// New returns an empty cloud that answers after 20 ms.
func New() *Cloud {
	return &Cloud{
		latency: 20 * time.Millisecond, counts: map[string]int{}, queues: map[string]*Queue{},
		groups: map[string]*Group{}, instances: map[string]*instance{}, buckets: map[string]*bucket{},
	}
}

// Config reaches the cloud in memory, with no socket.
func (c *Cloud) Config() sdk.Config {
	return sdk.Config{
		Region: Region, BaseEndpoint: new("http://127.0.0.1"), HTTPClient: inMemory{c},
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	}
}

// Env is the environment that points a process at a cloud served at url.
func Env(url string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + url, "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
		"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
}

type inMemory struct{ http.Handler }

func (m inMemory) Do(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	m.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

// SetLatency sets the time of a round trip. Half passes before a request takes effect, and half after.
func (c *Cloud) SetLatency(d time.Duration) { c.locked(func() { c.latency = d }) }

// Fail injects a fault until lift is called or its Times are used up.
func (c *Cloud) Fail(fault Fault) (lift func()) {
	c.locked(func() { c.faults = append(c.faults, &fault) })
	return func() {
		c.locked(func() { c.faults = slices.DeleteFunc(c.faults, func(f *Fault) bool { return f == &fault }) })
	}
}

// OnCall has a function called after each request took effect and before it is answered.
func (c *Cloud) OnCall(observe func(Call)) { c.locked(func() { c.onCall = observe }) }

// Calls returns the latest ten thousand calls or more, oldest first: those of an action, of a service, or for "" all.
func (c *Cloud) Calls(of string) []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.calls), func(call Call) bool { return !call.is(of) })
}

// Count is like the length of [Cloud.Calls] with nothing forgotten. It also counts by error code.
func (c *Cloud) Count(of string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[of]
}

func (call Call) is(name string) bool {
	return name == "" || name == call.Action || name == call.Service
}

func (c *Cloud) record(call Call) {
	const kept = 10000
	c.mu.Lock()
	if call.Time = time.Now(); len(c.calls) == 2*kept {
		c.calls = slices.Clone(c.calls[kept:])
	}
	c.calls = append(c.calls, call)
	for _, name := range strings.Fields(call.Service + " " + call.Action + " " + call.Error) {
		c.counts[name]++
	}
	c.counts[""]++
	observe := c.onCall
	c.mu.Unlock()
	if observe != nil {
		observe(call)
	}
}

func (c *Cloud) faultFor(call Call) *Fault {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, fault := range c.faults {
		if call.is(fault.Action) {
			if fault.Times--; fault.Times == 0 {
				c.faults = slices.Delete(c.faults, i, i+1)
			}
			return fault
		}
	}
	return nil
}

func (c *Cloud) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// uuid needs the lock.
func (c *Cloud) uuid() string {
	c.serial++
	return fmt.Sprintf("00000000-0000-4000-8000-%012x", c.serial)
}
