// Command valkey is a plugin that has Sentinel move a Valkey primary off a pod before the pod is evicted.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/lastcall-dev/lastcall/plugins/sdk"
)

type config struct {
	Name             string `json:"name" default:"mymaster" doc:"The name under which Sentinel monitors the primary."`
	Port             int    `json:"port" default:"6379" doc:"Valkey's port on the pod."`
	Sentinel         string `json:"sentinel" doc:"A Sentinel, as HOST:PORT. The pod's own port 26379 if unset."`
	Username         string `json:"username" doc:"The user, for both Valkey and Sentinel."`
	Password         string `json:"password" secret:"true" doc:"Valkey's password."`
	SentinelPassword string `json:"sentinelPassword" secret:"true" doc:"Sentinel's password."`
}

type outputs struct {
	Primary string `json:"primary,omitempty" doc:"The primary's address once the pod is a replica, as HOST:PORT."`
}

var action = sdk.Define(sdk.Definition[config, outputs]{
	Name:     "failover",
	Summary:  "Moves the Valkey primary off the pod, with no write lost.",
	Doc:      "It needs Valkey 9, with Sentinel. A pod that is a replica is left as it is.",
	Timeout:  20 * time.Second,
	Traits:   sdk.NeedsPod,
	Validate: validate,
	Run:      run,
	Plan: func(_ context.Context, call *sdk.Call, c config) (sdk.Plan, error) {
		return sdk.Plan{Summary: fmt.Sprintf("Would move the primary of %s off %s, if it is there.", c.Name, call.Pod.Name)}, nil
	},
})

func main() { sdk.Serve(action) }

func validate(c config) error {
	var faults []error
	if c.Port < 1 || c.Port > 65535 {
		faults = append(faults, sdk.Invalid("port", "must be from 1 to 65535"))
	}
	if _, _, err := net.SplitHostPort(c.Sentinel); err != nil && c.Sentinel != "" {
		faults = append(faults, sdk.Invalid("sentinel", "must be HOST:PORT, as in valkey.cache:26379"))
	}
	return errors.Join(faults...)
}

func run(ctx context.Context, call *sdk.Call, c config) (outputs, error) {
	if call.Pod == nil {
		return outputs{}, sdk.Permanent(errors.New("the step must stand under a drain's eachPod"))
	}
	if call.Pod.IP == "" {
		return outputs{}, nil
	}
	pod := server{net.JoinHostPort(call.Pod.IP, strconv.Itoa(c.Port)), c.Username, c.Password}
	sentinel := server{cmp.Or(c.Sentinel, net.JoinHostPort(call.Pod.IP, "26379")), c.Username, c.SentinelPassword}
	for asked := false; ; {
		// Sentinel is asked first: once it has no failover under way, the pod's role is settled.
		group, err := redis.StringMap(sentinel.do(ctx, "SENTINEL", "MASTER", c.Name))
		if err != nil {
			return outputs{}, fmt.Errorf("asking Sentinel about %s: %w", c.Name, err)
		}
		info, err := redis.String(pod.do(ctx, "INFO", "replication"))
		if err != nil {
			return outputs{}, fmt.Errorf("asking the pod for its role: %w", err)
		}
		switch {
		case strings.Contains(group["flags"], "failover_in_progress"):
			call.Progress("waiting for the failover")
		case !strings.Contains(info, "role:master"):
			return outputs{net.JoinHostPort(group["ip"], group["port"])}, nil
		case asked:
			return outputs{}, sdk.RetryAfter(errors.New("the failover was given up; Sentinel's log says why"), time.Second)
		default:
			// A failover that is not coordinated takes the primary for dead, and loses what it acknowledges meanwhile.
			if _, err := sentinel.do(ctx, "SENTINEL", "FAILOVER", c.Name, "COORDINATED"); err != nil {
				return outputs{}, fmt.Errorf("asking Sentinel for a coordinated failover: %w", err)
			}
			asked = true
		}
		select {
		case <-ctx.Done():
			return outputs{}, fmt.Errorf("the failover is not over: %w", context.Cause(ctx))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

type server struct{ address, username, password string }

// do connects for each command, since a failover closes every client's connection.
func (s server) do(ctx context.Context, command string, args ...any) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	conn, err := redis.DialContext(ctx, "tcp", s.address, redis.DialUsername(s.username), redis.DialPassword(s.password))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return redis.DoContext(conn, ctx, command, args...)
}
