// Package awsx gives sources and actions their shared AWS clients, and the
// look-ups of Auto Scaling groups that several of them need.
package awsx

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/logging"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// Provider is what events and instances call this cloud.
const Provider = "aws"

// Clients makes AWS clients on first use. Nothing in it asks the metadata
// service for a region, and only the SDK's last fallback asks it for credentials.
type Clients struct {
	log     *slog.Logger
	nodes   *kube.NodeCache
	warming atomic.Bool

	mu sync.Mutex
	// base is the SDK's own configuration, which may lack a region.
	base                       *aws.Config
	replaced                   bool
	queueRegion, queueEndpoint string
	hookNames                  []string
	regions                    map[string]*Region
}

// Region has the clients of one region.
type Region struct {
	Name        string
	SQS         *SQS
	AutoScaling *AutoScaling
	ELB         *ELB
	ELBv2       *ELBv2
	Groups      *Groups
	EC2         *EC2

	credentials aws.CredentialsProvider
}

// New makes the clients. The Nodes, which may be nil, tell the region if nothing else does.
func New(log *slog.Logger, nodes *kube.NodeCache) *Clients {
	return &Clients{log: log, nodes: nodes, regions: map[string]*Region{}}
}

// Use replaces the configuration that the environment would give, and with it
// the HTTP client. Call it before anything else.
func (c *Clients) Use(base aws.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.base, c.replaced = &base, true
}

// SetQueue notes the settings of the sqs source that actions share.
func (c *Clients) SetQueue(queueURL string, hookNames []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queueRegion, c.queueEndpoint, c.hookNames = regionOfQueue(queueURL), endpointOfQueue(queueURL), hookNames
}

// HookNames returns the hooks that the sqs source calls ours.
func (c *Clients) HookNames() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hookNames
}

// In returns the clients for the SDK's configured region, else for the hint
// (an event's region, or empty), else for the region of the queue or of a Node.
// It does not use the network.
func (c *Clients) In(ctx context.Context, hint string) (*Region, error) {
	return c.region(ctx, "", hint)
}

// OfQueue is [Clients.In] for a queue, which can only be reached in the region that its URL names.
func (c *Clients) OfQueue(ctx context.Context, queueURL string) (*Region, error) {
	return c.region(ctx, regionOfQueue(queueURL), "")
}

var errNoRegion = errors.New("the AWS region is unknown: set AWS_REGION")

func (c *Clients) region(ctx context.Context, name, hint string) (*Region, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.base == nil {
		base, err := load(ctx, "")
		if err != nil {
			return nil, err
		}
		c.base = &base
	}
	if name == "" {
		name = c.chooseRegion(hint)
	}
	if name == "" {
		return nil, engine.Permanent(errNoRegion)
	}
	if known := c.regions[name]; known != nil {
		return known, nil
	}
	cfg := c.base.Copy()
	if cfg.Region == "" && !c.replaced {
		// Credentials that come from STS need the region too.
		var err error
		if cfg, err = load(ctx, name); err != nil {
			return nil, err
		}
	}
	cfg.Region = name
	c.regions[name] = newRegion(cfg, c.queueEndpoint)
	return c.regions[name], nil
}

func load(ctx context.Context, region string) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(region), config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 3 * warmEvery }))
	if err != nil {
		return cfg, fmt.Errorf("reading the AWS SDK's configuration: %w", err)
	}
	return cfg, nil
}

func newRegion(cfg aws.Config, queueEndpoint string) *Region {
	cfg.APIOptions = append(cfg.APIOptions, guardCalls)
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			// The SDK's retry quota would run dry in a storm, when retries matter most.
			o.RateLimiter = ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
				return timeutil.Backoff(attempt, LongestBackoff), nil
			})
		})
	}
	queues := sqs.NewFromConfig(cfg, func(o *sqs.Options) {
		// One bad checksum would fail a whole batch of messages, and TLS already protects them.
		o.DisableMessageChecksumValidation = true
		if o.BaseEndpoint == nil && queueEndpoint != "" {
			// The SDK refuses an endpoint together with its own FIPS and dual-stack settings.
			o.BaseEndpoint, o.EndpointOptions = &queueEndpoint, sqs.EndpointResolverOptions{}
		}
	})
	scaling := autoscaling.NewFromConfig(cfg)
	r := &Region{
		Name:        cfg.Region,
		SQS:         newSQS(queues),
		AutoScaling: newAutoScaling(scaling),
		ELB:         newELB(elb.NewFromConfig(cfg)),
		ELBv2:       newELBv2(elbv2.NewFromConfig(cfg)),
		EC2:         &EC2{cfg, scaling.Options()},
		credentials: cfg.Credentials,
	}
	r.Groups = newGroups(r.AutoScaling)
	return r
}

const warmEvery = time.Minute

// Warm keeps credentials fresh until ctx ends, so that no notice waits for
// them. It returns at once if another call is already doing so.
func (c *Clients) Warm(ctx context.Context) {
	if !c.warming.CompareAndSwap(false, true) {
		return
	}
	defer c.warming.Store(false)
	for warned := false; ; {
		err := c.FetchCredentials(ctx)
		if err != nil && !warned && ctx.Err() == nil {
			c.log.Warn("AWS calls will fail", "error", err)
		}
		warned = err != nil
		if !timeutil.Sleep(ctx, warmEvery) {
			return
		}
	}
}

// FetchCredentials gets the credentials that calls will use, or says why there are none.
func (c *Clients) FetchCredentials(ctx context.Context) error {
	region, err := c.Await(ctx)
	if err != nil || region.credentials == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := region.credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("getting AWS credentials (give the service account an IAM role): %w", err)
	}
	return nil
}

// Await is [Clients.In] for use at boot, when the Nodes that tell the region may not be listed yet.
func (c *Clients) Await(ctx context.Context) (*Region, error) {
	region, err := c.In(ctx, "")
	if !errors.Is(err, errNoRegion) || c.nodes == nil {
		return region, err
	}
	select {
	case <-c.nodes.Synced():
		return c.In(ctx, "")
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
