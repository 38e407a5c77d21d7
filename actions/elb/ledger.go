package elb

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/gate"
)

// ledger is what the step has removed, kept on the Node for the undo.
//
// It names a balancer by a digest, so that hundreds fit, and a target by its
// port, or as ADDRESS/PORT/ZONE. Since a kubelet can edit it, the undo takes the
// balancers from the step's scope, and the instance from the event.
type ledger struct {
	call  *engine.Call
	saves gate.Batcher[struct{}, struct{}, struct{}]
	warn  sync.Once

	mu      sync.Mutex
	entries map[string]string
}

func recallLedger(call *engine.Call) *ledger {
	l := &ledger{call: call}
	if !call.Recall(&l.entries) || l.entries == nil {
		l.entries = map[string]string{}
	}
	l.saves.Call = func(ctx context.Context, _ struct{}, _ []struct{}) (struct{}, error) {
		l.mu.Lock()
		entries := maps.Clone(l.entries)
		l.mu.Unlock()
		return struct{}{}, call.Remember(ctx, entries)
	}
	return l
}

func digest(id string) string {
	sum := sha256.Sum256([]byte(id))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// add does not fail: traffic to a dying instance is worse than an undo that misses a target.
func (l *ledger) add(ctx context.Context, id string, targets []target) {
	l.mu.Lock()
	before := l.entries[digest(id)]
	words := strings.Fields(before)
	for _, t := range targets {
		word := strconv.Itoa(int(t.port))
		if t.id != l.call.Event.InstanceID {
			word = strings.TrimSuffix(t.id+"/"+word+"/"+t.zone, "/")
		}
		words = append(words, word)
	}
	slices.Sort(words)
	after := strings.Join(slices.Compact(words), " ")
	l.entries[digest(id)] = after
	l.mu.Unlock()
	if after == before {
		return
	}
	if _, err := l.saves.Do(ctx, struct{}{}); err != nil && ctx.Err() == nil {
		l.warn.Do(func() { l.call.Log.Warn("an undo would not register every target again", "error", err) })
	}
}

func (l *ledger) has(id string) bool { return len(l.targets(id)) > 0 }

func (l *ledger) targets(id string) (targets []target) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for word := range strings.FieldsSeq(l.entries[digest(id)]) {
		owner, number, isAddress := strings.Cut(word, "/")
		if !isAddress {
			owner, number = l.call.Event.InstanceID, word
		}
		number, zone, _ := strings.Cut(number, "/")
		if port, err := strconv.ParseUint(number, 10, 16); err == nil {
			targets = append(targets, target{owner, int32(port), zone})
		}
	}
	return targets
}

func (l *ledger) count() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, words := range l.entries {
		n += len(strings.Fields(words))
	}
	return n
}

func (j *job) undo(ctx context.Context) (err error) {
	if j.removed.count() == 0 {
		return nil
	}
	j.ids, err = j.currentIDs(ctx)
	j.fail(err)
	began := time.Now()
	var all sync.WaitGroup
	for _, x := range j.indexes {
		inScope, err := x.inScope(ctx, j.config, began.Add(-recent))
		j.fail(err)
		for _, b := range inScope {
			// A pod that has left takes no traffic, and its address may be another's.
			targets := slices.DeleteFunc(j.removed.targets(b.id), func(t target) bool { return !j.ids[t.id] })
			if len(targets) == 0 {
				continue
			}
			all.Go(func() {
				if err := x.add(ctx, b.id, targets); err != nil {
					j.fail(fmt.Errorf("registering with %s again: %w", b.name, err))
				}
			})
		}
	}
	all.Wait()
	return j.failure(ctx)
}
