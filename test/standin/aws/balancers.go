package aws

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// BalancerOptions describe a target group or a classic load balancer.
type BalancerOptions struct {
	Name    string
	Classic bool
	// IP makes a target group of addresses instead of instances.
	IP bool
	// Zone, if set, is that of each address. They are then outside the VPC, and cannot be registered without it.
	Zone string
	// KeepsUnhealthy is a Network Load Balancer's setting. Its unhealthy targets are unhealthy.draining, registered or not.
	KeepsUnhealthy bool
	// Port is a target group's own, by default 80.
	Port int
	// Delay is how long a deregistered target drains. Zero is not at all.
	Delay time.Duration
	Tags  map[string]string
}

// Balancer is a target group or a classic load balancer.
type Balancer struct {
	BalancerOptions
	// ARN is a target group's, and LoadBalancerARN that of the load balancer in front of it.
	ARN, LoadBalancerARN string

	cloud   *Cloud
	targets []*registration
}

// Target is a registration. Its port is zero in a classic load balancer.
type Target struct {
	ID   string
	Port int
	// State is healthy, unhealthy or draining.
	State string
}

type registration struct {
	Target
	drained time.Time
}

// AddBalancer makes a target group or a classic load balancer.
func (c *Cloud) AddBalancer(options BalancerOptions) *Balancer {
	b := &Balancer{BalancerOptions: options, cloud: c}
	c.locked(func() {
		if c.serial++; !b.Classic {
			const arn = "arn:aws:elasticloadbalancing:" + Region + ":" + Account + ":%s/%s/%016x"
			b.Port = cmp.Or(b.Port, 80)
			b.ARN, b.LoadBalancerARN = fmt.Sprintf(arn, "targetgroup", b.Name, c.serial), fmt.Sprintf(arn, "loadbalancer/app", b.Name, c.serial)
		}
		c.balancers = append(c.balancers, b)
	})
	return b
}

// Register adds a healthy target on each port, or on the group's own.
func (b *Balancer) Register(id string, ports ...int) {
	if len(ports) == 0 {
		ports = []int{b.Port}
	}
	b.cloud.locked(func() {
		for _, port := range ports {
			b.register(id, port)
		}
	})
}

// Sicken makes a target unhealthy.
func (b *Balancer) Sicken(id string) {
	b.cloud.locked(func() {
		for _, t := range b.targets {
			if t.ID == id && t.State == "healthy" {
				t.State = "unhealthy"
			}
		}
	})
}

// Targets returns the registrations of an instance or address that have not finished draining, or for "" all.
func (b *Balancer) Targets(id string) (targets []Target) {
	b.cloud.locked(func() {
		for _, t := range b.current() {
			if id == "" || t.ID == id {
				targets = append(targets, t.Target)
			}
		}
	})
	return targets
}

// Delete removes the balancer.
func (b *Balancer) Delete() {
	b.cloud.locked(func() {
		b.cloud.balancers = slices.DeleteFunc(b.cloud.balancers, func(each *Balancer) bool { return each == b })
	})
}

func (b *Balancer) current() []*registration {
	b.targets = slices.DeleteFunc(b.targets, func(t *registration) bool { return t.State == "draining" && !t.drained.After(time.Now()) })
	return b.targets
}

func (b *Balancer) register(id string, port int) {
	b.targets = slices.DeleteFunc(b.targets, func(t *registration) bool { return t.ID == id && t.Port == port })
	b.targets = append(b.targets, &registration{Target: Target{id, port, "healthy"}})
}

func (b *Balancer) deregister(id string, port int) {
	for _, t := range b.targets {
		if t.ID == id && t.Port == port && t.State != "draining" {
			t.State, t.drained = "draining", time.Now().Add(b.Delay)
		}
	}
}

func (c *Cloud) balancersOf(classic bool) []*Balancer {
	return slices.DeleteFunc(slices.Clone(c.balancers), func(b *Balancer) bool { return b.Classic != classic })
}

func (c *Cloud) terminated(id string) bool {
	return c.instances[id] != nil && c.instances[id].state == "Terminated"
}

type bucket struct {
	tokens float64
	filled time.Time
}

// throttled applies the documented token buckets, which each API version has for itself.
func (c *Cloud) throttled(call Call) bool {
	own := c.bucket(call.Service+" describe", 40, 10)
	if !strings.HasPrefix(call.Action, "Describe") {
		own = c.bucket(call.Service+" registration", 20, 4)
	}
	overall := c.bucket(call.Service, 40, 10)
	if own.tokens < 1 || overall.tokens < 1 {
		return true
	}
	own.tokens--
	overall.tokens--
	return false
}

func (c *Cloud) bucket(name string, burst, perSecond float64) *bucket {
	b := c.buckets[name]
	if b == nil {
		b = &bucket{burst, time.Now()}
		c.buckets[name] = b
	}
	b.tokens, b.filled = min(burst, b.tokens+perSecond*time.Since(b.filled).Seconds()), time.Now()
	return b
}
