package gate

import (
	"context"
	"slices"
	"sync"
)

// Batcher merges concurrent requests into few calls without delaying a lone
// one: a lane makes one call at a time, which serves those who asked while the
// call before it was under way. So no answer is older than its question.
type Batcher[Lane, Item comparable, Result any] struct {
	// Size limits the distinct items of one call. Zero means no limit.
	Size int
	// Ready, if set, is waited for before each call. Others can join the call meanwhile.
	Ready func(ctx context.Context) error
	// Call's context has the values of the first who asked, and ends once nobody is waiting.
	Call func(ctx context.Context, lane Lane, items []Item) (Result, error)

	mu sync.Mutex
	// waiting has an entry, which may be empty, for each lane with a call under way.
	waiting map[Lane][]*batch[Item, Result]
}

type batch[Item, Result any] struct {
	ctx     context.Context
	cancel  context.CancelFunc
	items   []Item
	waiters int
	done    chan struct{}
	result  Result
	err     error
}

// Do returns the result of a call that included the items. It is shared: do not write to it.
func (b *Batcher[Lane, Item, Result]) Do(ctx context.Context, lane Lane, items ...Item) (result Result, err error) {
	mine := b.join(ctx, lane, items)
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if mine.waiters--; mine.waiters == 0 {
			mine.cancel()
		}
	}()
	select {
	case <-mine.done:
		return mine.result, mine.err
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
}

func (b *Batcher[Lane, Item, Result]) join(ctx context.Context, lane Lane, items []Item) *batch[Item, Result] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = map[Lane][]*batch[Item, Result]{}
	}
	queue, busy := b.waiting[lane]
	if n := len(queue); n == 0 || queue[n-1].waiters == 0 || b.Size > 0 && len(queue[n-1].items)+len(items) > b.Size {
		fresh := &batch[Item, Result]{done: make(chan struct{})}
		fresh.ctx, fresh.cancel = context.WithCancel(context.WithoutCancel(ctx))
		queue = append(queue, fresh)
		b.waiting[lane] = queue
	}
	last := queue[len(queue)-1]
	last.waiters++
	for _, item := range items {
		if !slices.Contains(last.items, item) {
			last.items = append(last.items, item)
		}
	}
	if !busy {
		go b.serve(lane)
	}
	return last
}

func (b *Batcher[Lane, Item, Result]) serve(lane Lane) {
	for {
		b.mu.Lock()
		queue := b.waiting[lane]
		if len(queue) == 0 {
			delete(b.waiting, lane)
			b.mu.Unlock()
			return
		}
		next := queue[0]
		b.mu.Unlock()
		if next.err = next.ctx.Err(); next.err == nil && b.Ready != nil {
			next.err = b.Ready(next.ctx)
		}
		b.mu.Lock()
		b.waiting[lane] = b.waiting[lane][1:]
		b.mu.Unlock()
		if next.err == nil {
			next.result, next.err = b.Call(next.ctx, lane, next.items)
		}
		close(next.done)
	}
}
