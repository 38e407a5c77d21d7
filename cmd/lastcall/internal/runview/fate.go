package runview

import (
	"encoding/json"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// Fate is what became of one pod, from a drain's outputs.
type Fate struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Workload  string `json:"workload,omitempty"`
	// Step is the drain.
	Step                  string  `json:"step,omitempty"`
	Fate                  string  `json:"fate"`
	BlockedBy             string  `json:"blockedBy,omitempty"`
	BlockedSeconds        float64 `json:"blockedSeconds,omitempty"`
	CutShort              bool    `json:"cutShort,omitempty"`
	StepSeconds           float64 `json:"stepSeconds,omitempty"`
	SignalledAfterSeconds float64 `json:"signalledAfterSeconds,omitempty"`
	StopSeconds           float64 `json:"stopSeconds,omitempty"`
	ReplacementSeconds    float64 `json:"replacementSeconds,omitempty"`
	// Stopping and Gone are set by a command that saw them happen.
	Stopping time.Time `json:"stopping,omitzero"`
	Gone     time.Time `json:"gone,omitzero"`
}

// Seconds turns one of a fate's numbers into a duration.
func Seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// addFates takes in a step's outputs, if they are a drain's.
func (r *Run) addFates(step engine.StepRecord) {
	var outputs struct {
		Pods     []Fate
		WentDown []string
	}
	if json.Unmarshal(step.Outputs, &outputs) != nil {
		return
	}
	r.WentDown = append(r.WentDown, outputs.WentDown...)
	for _, pod := range outputs.Pods {
		if pod.Step = step.Name; pod.Fate != "" && pod.Fate != "skipped" {
			r.Pods = append(r.Pods, pod)
		}
	}
}

// Left reports whether the pod was still on the node when the drain ended.
func (p Fate) Left() bool { return p.Fate == "left" || p.Fate == "stopping" }

// Hurt reports whether the pod was forced, cut short or left.
func (p Fate) Hurt() bool { return p.Fate == "forced" || p.CutShort || p.Left() }

// Line says what became of the pod.
func (p Fate) Line(c humanize.Colours) string {
	text := humanize.Plain(p.Fate)
	if p.CutShort {
		text += ", cut short"
	}
	if p.Hurt() {
		text = c.Bad(text)
	}
	if p.StopSeconds > 0 {
		text += ", stopped in " + humanize.Measured(Seconds(p.StopSeconds))
	}
	if p.BlockedBy != "" {
		text += "; blocked by " + humanize.Plain(p.BlockedBy)
	}
	return text
}
