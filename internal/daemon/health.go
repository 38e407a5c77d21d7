package daemon

import (
	"sync"

	"github.com/lastcall-dev/lastcall/internal/deps"
)

// EarlyHealth is a [deps.Health] for parts that start before telemetry can:
// plugins run while the configuration loads, and telemetry needs its role.
type EarlyHealth struct {
	mu    sync.Mutex
	to    deps.Health
	early []func(deps.Health)
}

// Forward passes on what has been said, and all that will be.
func (h *EarlyHealth) Forward(to deps.Health) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, tell := range h.early {
		tell(to)
	}
	h.to, h.early = to, nil
}

func (h *EarlyHealth) tell(tell func(deps.Health)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.to == nil {
		h.early = append(h.early, tell)
		return
	}
	tell(h.to)
}

func (h *EarlyHealth) Set(part string, err error) { h.tell(func(to deps.Health) { to.Set(part, err) }) }
func (h *EarlyHealth) Clear(part string)          { h.tell(func(to deps.Health) { to.Clear(part) }) }
func (h *EarlyHealth) Malformed(source string)    { h.tell(func(to deps.Health) { to.Malformed(source) }) }
