package elb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/internal/timeutil"
)

// awaitDrained looks at every place in each round, since a target may come back to one that had finished.
func (j *job) awaitDrained(ctx context.Context) bool {
	// About two calls a second at most, which nodes in the same balancers share.
	every := max(recent, time.Duration(len(j.places))*time.Second/2)
	for pause, told := min(every, time.Second), 0; len(j.places) > 0; pause = every {
		if !timeutil.Sleep(ctx, pause) {
			return false
		}
		waiting := j.round(ctx, time.Now().Add(-pause))
		if j.passing != nil {
			return false
		}
		if len(waiting) == 0 {
			break
		}
		if len(waiting) != told {
			told = len(waiting)
			j.call.Progress(fmt.Sprintf("waiting for connections to drain from %d of %d load balancers, such as %s", told, len(j.places), slices.Min(waiting)))
		}
	}
	return ctx.Err() == nil
}

// round removes targets that have come back, and names the places that are not done.
func (j *job) round(ctx context.Context, since time.Time) (waiting []string) {
	var all sync.WaitGroup
	// An address that a pod has given up meanwhile may be another node's.
	podsNow := sync.OnceValues(func() (map[string]bool, error) { return j.currentIDs(ctx) })
	for _, p := range j.places {
		all.Go(func() {
			mine, err := j.read(ctx, p, since)
			busy := false
			for t, s := range mine {
				if s == serving && p.ip {
					if ids, listErr := podsNow(); !ids[t.id] || listErr != nil {
						err = errors.Join(err, listErr)
						delete(mine, t)
						continue
					}
				}
				busy = busy || s != idle
			}
			if err == nil {
				err = j.remove(ctx, p, mine, serving)
			}
			j.fail(err)
			if busy && err == nil {
				j.mu.Lock()
				defer j.mu.Unlock()
				waiting = append(waiting, p.name)
			}
		})
	}
	all.Wait()
	return waiting
}
