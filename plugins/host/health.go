package host

import "sync"

// lateHealth keeps the plugins' states for a [Health] that may be made only after they have started.
type lateHealth struct {
	mu    sync.Mutex
	to    Health
	parts map[string]error
}

func (l *lateHealth) bind(to Health) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.to = to
	for part, err := range l.parts {
		to.Set(part, err)
	}
}

func (l *lateHealth) Set(part string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parts[part] = err; l.to != nil {
		l.to.Set(part, err)
	}
}

func (l *lateHealth) Clear(part string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.parts, part); l.to != nil {
		l.to.Clear(part)
	}
}
