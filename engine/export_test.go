package engine

// Remembered counts the machines and slots that the Engine keeps in memory.
func (e *Engine) Remembered() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.machines) + len(e.slots.holders) + len(e.slots.taken) + len(e.slots.queues)
}
