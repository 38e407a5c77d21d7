package elb

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall-dev/lastcall/internal/awsx"
	"github.com/lastcall-dev/lastcall/internal/deps"
	"github.com/lastcall-dev/lastcall/internal/gate"
	"github.com/lastcall-dev/lastcall/internal/kube"
	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// gatherFor lets nodes that leave together share a call.
const gatherFor = 50 * time.Millisecond

// index is what the process knows of one type of balancer in one region. All
// steps ask through it, so that they share calls. A question says how recent
// its answer must be.
type index struct {
	kind  string
	api   api
	nodes *kube.NodeCache
	log   *slog.Logger
	quota quota
	// refresh paces the upkeep, however many steps ask for it.
	refresh *rate.Limiter

	lists    gate.Batcher[struct{}, time.Time, struct{}]
	taggings gate.Batcher[struct{}, time.Time, struct{}]
	reads    gate.Batcher[string, time.Time, reading]
	removals gate.Batcher[string, target, map[target]error]

	// What these hold is replaced, never changed.
	mu        sync.Mutex
	balancers []balancer
	listed    time.Time
	tags      map[string]tagging
	readings  map[string]reading
}

// reading is a balancer's targets at one time. It is zero for one that has not been read.
type reading struct {
	at     time.Time
	states map[target]state
	// servesCluster is set if any reading has shown one of the cluster's Nodes.
	servesCluster bool
}

type regionIndexes struct {
	mu       sync.Mutex
	byRegion map[string][]*index
	deps     *deps.Deps
}

// of returns the indexes of the types that the settings look at.
func (all *regionIndexes) of(region *awsx.Region, c config) []*index {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byRegion[region.Name] == nil {
		all.byRegion[region.Name] = []*index{all.newIndex(targetGroupType, groupsAPI{region.ELBv2}), all.newIndex(classicType, classicAPI{region.ELB})}
	}
	return slices.DeleteFunc(slices.Clone(all.byRegion[region.Name]), func(x *index) bool { return !c.looksAt(x.kind) })
}

func (all *regionIndexes) newIndex(kind string, api api) *index {
	x := &index{
		kind: kind, api: api, nodes: all.deps.Nodes, log: all.deps.Log, quota: newQuota(), refresh: rate.NewLimiter(0, 1),
		tags: map[string]tagging{}, readings: map[string]reading{},
	}
	x.lists.Call, x.taggings.Call, x.reads.Call, x.removals.Call = x.listNow, x.tagNow, x.readNow, x.removeNow
	x.removals.Size = 100
	x.removals.Ready = func(ctx context.Context) error {
		timeutil.Sleep(ctx, gatherFor)
		return x.quota.write(ctx)
	}
	return x
}

func latest(times []time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func (x *index) lastReading(id string) reading {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.readings[id]
}

// read returns a balancer's targets as they were at some time after since. One that was deleted has none.
func (x *index) read(ctx context.Context, id string, since time.Time) (reading, error) {
	if known := x.lastReading(id); known.at.After(since) {
		return known, nil
	}
	return x.reads.Do(ctx, id, since)
}

func (x *index) readNow(ctx context.Context, id string, since []time.Time) (reading, error) {
	known := x.lastReading(id)
	if known.at.After(latest(since)) {
		return known, nil
	}
	if err := x.quota.read(ctx); err != nil {
		return reading{}, err
	}
	fresh := reading{at: time.Now(), servesCluster: known.servesCluster}
	var err error
	if fresh.states, err = x.api.health(ctx, id); err != nil && !balancerGone(err) {
		return reading{}, err
	}
	for t := range fresh.states {
		fresh.servesCluster = fresh.servesCluster || x.nodes != nil && x.nodes.Find(t.id) != nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.readings[id] = fresh
	return fresh, nil
}

// remove deregisters targets, in one call with those of other nodes.
func (x *index) remove(ctx context.Context, id string, targets []target) error {
	failed, err := x.removals.Do(ctx, id, targets...)
	for _, t := range targets {
		if failed[t] != nil {
			return failed[t]
		}
	}
	return err
}

func (x *index) removeNow(ctx context.Context, id string, targets []target) (map[target]error, error) {
	err := x.api.deregister(ctx, id, targets)
	if targetGone(err) && len(targets) > 1 {
		// One instance that has vanished fails the call for all.
		failed := map[target]error{}
		for _, t := range targets {
			if failed[t] = x.quota.write(ctx); failed[t] == nil {
				_, failed[t] = x.removeNow(ctx, id, []target{t})
			}
		}
		return failed, nil
	}
	if err != nil && !targetGone(err) && !balancerGone(err) {
		return nil, err
	}
	x.note(id, targets, draining)
	return nil, nil
}

func (x *index) add(ctx context.Context, id string, targets []target) error {
	if err := x.quota.write(ctx); err != nil {
		return err
	}
	if err := x.api.register(ctx, id, targets); err != nil && !balancerGone(err) {
		return err
	}
	x.note(id, targets, serving)
	return nil
}

// note puts our own change into the last reading.
func (x *index) note(id string, targets []target, now state) {
	x.mu.Lock()
	defer x.mu.Unlock()
	known := x.readings[id]
	states := map[target]state{}
	maps.Copy(states, known.states)
	for _, t := range targets {
		states[t] = now
	}
	known.states = states
	x.readings[id] = known
}
