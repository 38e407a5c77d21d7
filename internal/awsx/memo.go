package awsx

import (
	"sync"
	"time"
)

// Memo remembers values with their age. It keeps only the latest few thousand,
// so that memory stays flat. Its zero value is ready.
type Memo[K comparable, V any] struct {
	mu            sync.Mutex
	newer, former map[K]memoEntry[V]
}

type memoEntry[V any] struct {
	value V
	at    time.Time
}

// Get returns the key's value, if it was put less than maxAge ago.
func (m *Memo[K, V]) Get(key K, maxAge time.Duration) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, ok := m.newer[key]
	if !ok {
		entry, ok = m.former[key]
	}
	if !ok || time.Since(entry.at) >= maxAge {
		return value, false
	}
	return entry.value, true
}

// Put remembers a value.
func (m *Memo[K, V]) Put(key K, value V) {
	const generation = 1024
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newer == nil || len(m.newer) >= generation {
		m.former, m.newer = m.newer, map[K]memoEntry[V]{}
	}
	m.newer[key] = memoEntry[V]{value, time.Now()}
}
