package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	standin "github.com/lastcall-dev/lastcall/internal/standin/aws"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// fault breaks something, and returns once it has mended it.
type fault struct {
	name    string
	inflict func(context.Context, *rand.Rand) error
}

// lane inflicts its faults one at a time, each once before any comes again. Lanes overlap each other.
type lane struct {
	faults []fault
	// The quiet time before each fault is between these.
	least, most time.Duration
	random      *rand.Rand
	deck        []int
}

// run goes on until the round's last notice has been sent. A fault that is under way by then takes its course.
func (l *lane) run(ctx, sending context.Context, note func(name string)) error {
	for {
		if pause(sending, between(l.random, l.least, l.most)); sending.Err() != nil {
			return nil
		}
		if len(l.deck) == 0 {
			l.deck = l.random.Perm(len(l.faults))
		}
		f := l.faults[l.deck[0]]
		l.deck = l.deck[1:]
		note(f.name)
		if err := f.inflict(ctx, l.random); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
}

// lanes returns the faults for the rounds with a veteran, or for those before.
func (w *world) lanes(seed uint64, spareLeader bool) []*lane {
	processes := w.leaderFaults()
	if spareLeader {
		processes = w.bystanderFaults()
	}
	lanes := []*lane{
		{faults: processes, least: 2 * time.Second, most: 6 * time.Second},
		{faults: []fault{{"API server frozen", w.freezeAPI}}, least: 10 * time.Second, most: 35 * time.Second},
		{faults: w.serviceFaults(), least: 2 * time.Second, most: 8 * time.Second},
	}
	for i, l := range lanes {
		l.random = rand.New(rand.NewPCG(seed, uint64(i+1)))
	}
	return lanes
}

// ofLeader makes a fault of something done to the fleet, given who leads.
func (w *world) ofLeader(name string, do func(ctx context.Context, leader int) error) fault {
	return fault{name, func(ctx context.Context, _ *rand.Rand) error {
		if err := w.fleet.reinstate(ctx); err != nil {
			return err
		}
		leader, err := w.fleet.leader(ctx)
		if err != nil {
			return err
		}
		return do(ctx, leader)
	}}
}

func (w *world) leaderFaults() []fault {
	f := w.fleet
	return []fault{
		w.pluginFault(),
		w.ofLeader("leader killed and replaced", func(ctx context.Context, i int) error {
			f.replicas[i].Kill()
			return f.replace(ctx, i, "")
		}),
		w.ofLeader("leader killed and restarted", func(ctx context.Context, i int) error {
			f.replicas[i].Kill()
			return f.replace(ctx, i, f.replicas[i].Options.PodName)
		}),
		w.ofLeader("leader shut down", func(ctx context.Context, i int) error {
			grace, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			if _, err := f.replicas[i].Terminate(grace); err != nil {
				return err
			}
			return f.replace(ctx, i, "")
		}),
		// It wakes up believing that it still leads.
		w.ofLeader("leader frozen past its Lease", func(ctx context.Context, i int) error {
			f.replicas[i].Freeze()
			defer f.replicas[i].Thaw()
			pause(ctx, 14*time.Second)
			return nil
		}),
	}
}

func (w *world) bystanderFaults() []fault {
	f := w.fleet
	return []fault{
		w.pluginFault(),
		w.ofLeader("standby killed", func(ctx context.Context, leader int) error {
			i := (leader + 1) % len(f.replicas)
			if f.replicas[i] == f.veteran {
				i = (i + 1) % len(f.replicas)
			}
			f.replicas[i].Kill()
			return f.replace(ctx, i, "")
		}),
	}
}

func (w *world) pluginFault() fault {
	return w.ofLeader("plugin killed", func(ctx context.Context, i int) error { return killPlugin(ctx, w.fleet.replicas[i]) })
}

// freezeAPI is sometimes shorter than the Lease, and sometimes longer.
func (w *world) freezeAPI(ctx context.Context, r *rand.Rand) error {
	w.plane.APIServer.Freeze()
	defer w.plane.APIServer.Thaw()
	pause(ctx, between(r, 3*time.Second, 14*time.Second))
	w.diary.Info("API server thawed")
	return nil
}

func (w *world) serviceFaults() []fault {
	throttle := func(service string) func(context.Context, *rand.Rand) error {
		return func(ctx context.Context, r *rand.Rand) error {
			defer w.cloud.Fail(standin.Fault{Action: service, Code: "Throttling"})()
			pause(ctx, between(r, 2*time.Second, 8*time.Second))
			return nil
		}
	}
	return []fault{
		{"Auto Scaling throttled", throttle("autoscaling")},
		{"SQS throttled", throttle("sqs")},
		{"messages in flight redelivered", func(context.Context, *rand.Rand) error {
			w.queue.Duplicate()
			return nil
		}},
		{"webhook refused", func(context.Context, *rand.Rand) error {
			w.webhook.Script(lab.Reply{Status: http.StatusServiceUnavailable}, lab.Reply{Status: http.StatusTooManyRequests})
			return nil
		}},
	}
}
