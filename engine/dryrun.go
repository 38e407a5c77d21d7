package engine

import (
	"context"
	"sync"
)

// scratchStore is the store of a dry run. It reads real Nodes, and keeps their records in memory.
type scratchStore struct {
	Store
	mu sync.Mutex
	// uids are by instance, and records by the Node's UID.
	uids    map[string]string
	records map[string]Record
}

func newScratchStore(nodes Store) *scratchStore {
	return &scratchStore{Store: nodes, uids: map[string]string{}, records: map[string]Record{}}
}

func (s *scratchStore) Instances() []string { return nil }

func (s *scratchStore) Get(instance string) (Snapshot, bool) {
	stored, ok := s.Store.Get(instance)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !ok {
		delete(s.records, s.uids[instance])
		delete(s.uids, instance)
		return stored, false
	}
	s.uids[instance], stored.Record = stored.Node.UID, s.records[stored.Node.UID]
	return stored, true
}

func (s *scratchStore) Save(_ context.Context, base Snapshot, next Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[base.Node.UID] = next
	return nil
}
