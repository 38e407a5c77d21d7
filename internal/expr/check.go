package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// place is a part of the scope that an expression has reached. Its field is
// nil where that cannot be known before the run.
type place struct {
	path  string
	field *engine.Field
	// bound is set under a macro's variable. Its faults are only warnings, since configurations with them have always loaded.
	bound bool
}

// Uses is what an expression or a template names, of that which not every step can see.
type Uses struct {
	Steps []string
	Pod   bool
	// EventTypes are the words that event.type is compared with.
	EventTypes []string
	// Warnings tell of what is likely to fail, or never to hold, when it runs.
	Warnings []string
}

// checker follows names through the scope's description, for both languages.
type checker struct {
	// indexForm spells, in the language at hand, a step whose name is not an identifier.
	indexForm string
	uses      Uses
	faults    []string
}

func (c *checker) faultf(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); !slices.Contains(c.faults, message) {
		c.faults = append(c.faults, message)
	}
}

func (c *checker) faultAt(p place, format string, args ...any) {
	if p.bound {
		c.warnf(format, args...)
	} else {
		c.faultf(format, args...)
	}
}

func (c *checker) warnf(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); !slices.Contains(c.uses.Warnings, message) {
		c.uses.Warnings = append(c.uses.Warnings, message)
	}
}

// zone warns of a time zone that does not exist. One with a private-use character comes from a variable.
func (c *checker) zone(name string) {
	if _, err := time.LoadLocation(name); err != nil && !strings.ContainsRune(name, '\ue000') {
		c.warnf("there is no time zone %q, so this fails when it runs; write one such as Europe/Berlin", name)
	}
}

func (c *checker) err() error {
	var all []error
	for _, message := range c.faults {
		all = append(all, errors.New(message))
	}
	return errors.Join(all...)
}

// enter goes from a place to one of its fields or keys.
func (c *checker) enter(from place, name string) place {
	to := place{path: strings.TrimPrefix(from.path+"."+name, "."), bound: from.bound}
	switch {
	case from.field == nil || from.field.Kind == engine.KindAny || from.field.Kind == engine.KindDuration:
	case from.field.Kind == engine.KindMap:
		to.field = from.field.Elem
	case from.field.Kind != engine.KindObject:
		c.faultAt(from, "%s is a %s, which has no field %q", from.path, from.field.Kind, name)
	default:
		if to.field = new(from.field.Member(name)); to.field.Kind == "" {
			to.field = nil
			c.unknown(from, name)
		} else if from.path == "steps" && !slices.Contains(c.uses.Steps, name) {
			c.uses.Steps = append(c.uses.Steps, name)
		}
		c.uses.Pod = c.uses.Pod || to.path == "pod"
	}
	return to
}

func (c *checker) unknown(in place, name string) {
	names := in.field.Names()
	switch in.path {
	case "":
		c.faultf("there is no %q%s", name, humanize.Hint(name, names))
	case "steps":
		for _, step := range names {
			if rest, ok := strings.CutPrefix(step, name); ok && strings.IndexAny(rest, "./-") == 0 {
				c.faultf("there is no step %q; for the step %q write "+c.indexForm, name, step, step)
				return
			}
		}
		c.faultf("there is no step %q here%s", name, humanize.Hint(name, names))
	default:
		c.faultAt(in, "%s has no field %q%s", in.path, name, humanize.Hint(name, names))
	}
}

// item goes from a list or a map to any one of its items.
func item(of place) place {
	if of.field == nil {
		return place{}
	}
	return place{path: of.path + "[]", field: of.field.Elem, bound: of.bound}
}

// compare refuses a comparison that can never hold.
func (c *checker) compare(p place, word string) {
	if strings.TrimPrefix(p.path, ".") == "event.type" {
		c.uses.EventTypes = append(c.uses.EventTypes, word)
	}
	if p.field != nil && p.field.Enum != nil && !slices.Contains(p.field.Enum, word) {
		c.faultAt(p, "%s is never %q%s", p.path, word, humanize.Hint(word, p.field.Enum))
	}
}
