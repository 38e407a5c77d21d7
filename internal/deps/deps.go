// Package deps is what built-in actions and sources are given.
package deps

import (
	"context"
	"log/slog"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/metadata"
	"github.com/lastcall-dev/lastcall/internal/observe"
	"github.com/lastcall-dev/lastcall/internal/record"
	"github.com/lastcall-dev/lastcall/internal/servicedns"
)

// Deps is what the constructor of each action and source is given. It does not change once it
// is made. It is empty where actions and sources are only described, so a constructor must not use it.
type Deps struct {
	Log  *slog.Logger
	Role engine.Role
	// NodeName, PodName and PodNamespace say where this process runs. Any may be empty.
	NodeName, PodName, PodNamespace string
	// DryRun forbids sources to change anything, such as by deleting a message.
	DryRun bool

	Kube     *kube.Client
	Nodes    *kube.NodeCache
	AWS      *awsx.Clients
	Metadata *metadata.Client
	Editor   record.Editor
	Notices  record.Notices
	Reporter observe.Reporter
	Health   observe.Health
	// LookupService is nil where Services are left to DNS.
	LookupService servicedns.Lookup
	// StopTimes says how long each workload's pods took to stop in its last drain. It may be nil.
	StopTimes func(context.Context, *kube.Client) map[kube.Workload]time.Duration
	// LeaseValid reports whether this controller is sure that it still leads.
	// It is false while the API server is out of reach.
	LeaseValid func() bool
	// TakeoverTime is how long a standby may need to take over from this
	// controller once a run has started on its node. It is zero in an agent.
	TakeoverTime time.Duration
}
