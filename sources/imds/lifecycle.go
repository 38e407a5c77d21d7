package imds

import (
	"errors"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
)

// lifecycle follows the state that Auto Scaling is taking the instance to.
type lifecycle struct {
	// served is set once the instance has been seen outside a warm pool.
	served bool
}

func (l *lifecycle) absent() { l.served = true }

func (l *lifecycle) parse(body []byte, _ time.Time) ([]engine.Event, error) {
	state := strings.TrimSpace(string(body))
	var effect engine.Effect
	switch state {
	case "InService", "Standby", "Detached":
		l.served = true
		return nil, nil
	case "Terminated", "Warmed:Terminated":
		effect = engine.EffectTerminate
	case "Warmed:Stopped":
		effect = engine.EffectStop
	case "Warmed:Hibernated":
		effect = engine.EffectHibernate
	case "Warmed:Running":
		effect = engine.EffectNone
	default:
		return nil, errors.New("expected a lifecycle state")
	}
	// A new instance on its way into a warm pool shows the same state as one
	// that is leaving service. Saying nothing starts no run for the first, and
	// keeps the recorded run of the second if this process has restarted.
	if effect != engine.EffectTerminate && !l.served {
		return nil, errUndecided
	}
	return []engine.Event{{
		Effect:      effect,
		Description: "Auto Scaling is taking this instance to the state " + state,
		Attributes:  map[string]string{"targetLifecycleState": state},
	}}, nil
}
