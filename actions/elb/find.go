package elb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// recent is the age up to which another node's reading is as good as our own.
	recent = 2 * time.Second
	// joinsWithin is how long after its Node appears an instance is taken to be in its load balancers.
	joinsWithin = 5 * time.Minute
	// spareReads is how many target groups are read although the index says that the instance is not in them.
	spareReads = 20
	// readersPerStep hides the latency of calls. The quota sets their rate.
	readersPerStep = 8
)

// place is a balancer that has the node.
type place struct {
	*index
	balancer
}

// find calls found, concurrently, for each balancer in which the node has targets.
func (j *job) find(ctx context.Context, found func(place, map[target]state) error) {
	var all sync.WaitGroup
	defer all.Wait()
	began := time.Now()
	for _, x := range j.indexes {
		readers, asked := make(chan struct{}, readersPerStep), map[string]bool{}
		look := func(b balancer, since time.Time) {
			if asked[b.id] || ctx.Err() != nil {
				return
			}
			asked[b.id] = true
			readers <- struct{}{}
			all.Go(func() {
				p := place{x, b}
				mine, err := j.read(ctx, p, since)
				<-readers
				if instance := j.call.Event.InstanceID; err == nil && len(mine) == 0 && slices.Contains(b.instances, instance) {
					// The list says who is registered, even if nothing is known of its health.
					mine[target{id: instance}] = idle
				}
				if len(mine) > 0 {
					err = found(p, mine)
				}
				j.fail(err)
			})
		}
		all.Go(func() {
			// Target groups that the index knows of do not wait for a new list.
			for _, b := range x.knownInScope(j.config) {
				if x.kind == targetGroupType && j.expected(x, b) {
					look(b, began.Add(-recent))
				}
			}
			inScope, err := x.inScope(ctx, j.config, began.Add(-recent))
			j.fail(err)
			if err == nil {
				j.noteScope(x, inScope)
			}
			for _, b := range inScope {
				if j.expected(x, b) {
					look(b, began.Add(-recent))
				}
			}
			for _, b := range j.doubtful(x, inScope) {
				// From the step's start, so that a further attempt does not scan again.
				look(b, j.call.Started.Add(-recent))
			}
		})
	}
}

// read returns the node's own targets in a balancer.
func (j *job) read(ctx context.Context, p place, since time.Time) (map[target]state, error) {
	r, err := p.read(ctx, p.id, since)
	if err != nil {
		return nil, fmt.Errorf("reading the targets of %s: %w", p.name, err)
	}
	return j.own(r), nil
}

func (j *job) own(r reading) map[target]state {
	mine := map[target]state{}
	for t, s := range r.states {
		if j.ids[t.id] {
			mine[t] = s
		}
	}
	return mine
}

// expected reports whether the node is known to be, or to have been, in a balancer.
func (j *job) expected(x *index, b balancer) bool {
	return slices.Contains(b.instances, j.call.Event.InstanceID) || j.removed.has(b.id) || len(j.own(x.lastReading(b.id))) > 0
}

// doubtful returns the target groups that the index cannot vouch for, the
// likeliest first, and then a few that it can.
func (j *job) doubtful(x *index, inScope []balancer) []balancer {
	if x.kind == classicType {
		return nil
	}
	joined := j.call.Node.Created.Add(joinsWithin)
	var likely, unknown, spare []balancer
	readings := map[string]reading{}
	for _, b := range inScope {
		r := x.lastReading(b.id)
		readings[b.id] = r
		switch {
		case len(j.own(r)) > 0, r.servesCluster && r.at.Before(joined):
			likely = append(likely, b)
		case r.at.IsZero(), b.ip, len(r.states) == 0 && r.at.Before(joined):
			unknown = append(unknown, b)
		default:
			spare = append(spare, b)
		}
	}
	// Not by age, which reading changes: nodes that leave together should pick the same.
	rank := func(b balancer) int {
		switch r := readings[b.id]; {
		case r.servesCluster:
			return 0
		case len(r.states) == 0:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(spare, func(a, b balancer) int { return cmp.Compare(rank(a), rank(b)) })
	return slices.Concat(likely, unknown, spare[:min(len(spare), spareReads)])
}

// noteScope counts what is in scope, and points out names that are probably mistyped.
func (j *job) noteScope(x *index, inScope []balancer) {
	named := j.config.ARNs
	if x.kind == classicType {
		named = j.config.ClassicNames
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inScope += len(inScope)
	for _, id := range named {
		if !slices.ContainsFunc(inScope, func(b balancer) bool { return b.id == id || slices.Contains(b.behind, id) }) {
			j.warnings = append(j.warnings, fmt.Sprintf("%s does not exist in this region, or takes no instances", id))
		}
	}
}
