package elb

import (
	"context"
	"unique"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcall-dev/lastcall/internal/awsx"
)

// api hides the differences between target groups and classic load balancers. Each method is one call.
type api interface {
	list(ctx context.Context, marker *string) (page []balancer, next *string, err error)
	tags(ctx context.Context, ids []string) (map[string]map[string]string, error)
	health(ctx context.Context, id string) (map[target]state, error)
	deregister(ctx context.Context, id string, targets []target) error
	register(ctx context.Context, id string, targets []target) error
}

// The most that one call returns or takes.
const (
	pageSize    = 400
	tagsPerCall = 20
)

// balancer is a target group or a classic load balancer.
type balancer struct {
	// id is an ARN, or a classic load balancer's name.
	id, name string
	// ip is set if its targets are addresses.
	ip bool
	// behind has the load balancers that use a target group.
	behind []string
	// instances are those of a classic load balancer, whose listing tells them.
	instances []string
}

// target is an instance or an address. The port is zero in a classic load balancer.
type target struct {
	id   string
	port int32
	// zone is that of an address, which AWS cannot work out for one outside the VPC.
	zone string
}

type state int

const (
	serving state = iota + 1
	// idle targets are registered but get no traffic, so there is nothing to wait for.
	idle
	draining
)

func balancerGone(err error) bool {
	code := awsx.Code(err)
	return code == "TargetGroupNotFound" || code == "LoadBalancerNotFound"
}

func targetGone(err error) bool {
	code := awsx.Code(err)
	return code == "InvalidTarget" || code == "InvalidInstance"
}

// newTarget shares the text of an id, which hundreds of target groups may hold.
func newTarget(id *string, port int32) target {
	return target{id: unique.Make(aws.ToString(id)).Value(), port: port}
}
