package sample

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

// Request is the event that a user asks for. What is unset takes the provider's usual value.
type Request struct {
	Type   engine.EventType
	Effect engine.Effect
	// Deadline is the length of the notice. Zero asks for no deadline.
	Deadline   *time.Duration
	Attributes map[string]string
}

// Flags adds --event, which is required, and the flags that shape the event.
func Flags(cmd *cobra.Command) *Request {
	r := FlagsFor(cmd, "", "the type of event")
	_ = cmd.MarkFlagRequired("event") // it was added just now
	return r
}

// FlagsFor is [Flags] with a default for --event.
func FlagsFor(cmd *cobra.Command, usual engine.EventType, usage string) *Request {
	r := &Request{Type: usual, Attributes: map[string]string{}}
	EventFlag(cmd, &r.Type, usage)
	Choice(cmd, &r.Effect, "effect", "what happens to the machine, if not the usual",
		engine.EffectTerminate, engine.EffectStop, engine.EffectHibernate, engine.EffectReboot, engine.EffectMigrate, engine.EffectNone)
	cmd.Flags().Func("deadline", "the `duration` of the notice, or 0 for no deadline (default: the provider's usual notice)", func(text string) error {
		d, err := time.ParseDuration(text)
		if err != nil || d < 0 {
			return errors.New("it must be a duration such as 30s, 2m or 1h30m")
		}
		r.Deadline = &d
		return nil
	})
	cmd.Flags().Func("attribute", "a `key=value` for event.attributes; repeat it for more", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return errors.New("it must be KEY=VALUE")
		}
		r.Attributes[key] = value
		return nil
	})
	return r
}

// EventFlag adds --event. It takes any name that a configuration could declare, which leaves the rest to [CheckType].
func EventFlag(cmd *cobra.Command, into *engine.EventType, usage string) {
	builtin := words(engine.EventTypes())
	cmd.Flags().Func("event", usage+"; the `word` is one of "+strings.Join(builtin, ", ")+", or one under eventTypes", func(word string) error {
		if *into = engine.EventType(word); !into.Valid() {
			return fmt.Errorf("it must be one of %s%s", strings.Join(builtin, ", "), humanize.Hint(word, builtin))
		}
		return nil
	})
	cli.Complete(cmd, "event", builtin...)
}

// CheckType refuses an --event that is neither built in nor one of the others.
func CheckType(eventType engine.EventType, others ...engine.EventType) error {
	known := words(append(engine.EventTypes(), slices.Compact(slices.Sorted(slices.Values(others)))...))
	if eventType == "" || slices.Contains(known, string(eventType)) {
		return nil
	}
	return cli.Usagef(`invalid argument %q for "--event" flag: it must be one of %s%s`, eventType, strings.Join(known, ", "), humanize.Hint(string(eventType), known))
}

func words[T ~string](choices []T) (all []string) {
	for _, choice := range choices {
		all = append(all, string(choice))
	}
	return all
}

// Choice adds a flag that takes one of a few words.
func Choice[T ~string](cmd *cobra.Command, into *T, name, usage string, choices ...T) {
	all := words(choices)
	list := strings.Join(all, ", ")
	cmd.Flags().Func(name, usage+"; the `word` is one of "+list, func(word string) error {
		if !slices.Contains(all, word) {
			return fmt.Errorf("it must be one of %s%s", list, humanize.Hint(word, all))
		}
		*into = T(word)
		return nil
	})
	cli.Complete(cmd, name, all...)
}
