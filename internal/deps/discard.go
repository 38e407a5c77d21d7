package deps

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-dev/lastcall/engine"
)

// Discard is a [Reporter] and a [Health] that keeps nothing.
type Discard struct{}

func (Discard) NodeEvent(engine.Node, string, string, string) {}
func (Discard) PodEvent(*corev1.Pod, string, string, string)  {}
func (Discard) PodForced(string)                              {}
func (Discard) PodCutShort()                                  {}
func (Discard) Cordoned(engine.Event)                         {}
func (Discard) Set(string, error)                             {}
func (Discard) Clear(string)                                  {}
func (Discard) Malformed(string)                              {}
func (Discard) Stale(engine.Event)                            {}
