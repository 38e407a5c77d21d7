package pipelines

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/humanize"
)

func (l *loader) loadSources(ctx context.Context) {
	l.config.Role = engine.Agent
	var names []string
	for _, t := range l.options.Sources {
		names = append(names, t.Name)
	}
	for _, e := range l.sources {
		t := l.sourceType(e.Key.Text)
		if t == nil {
			l.errorf(e.Key.At, "unknown source %q%s", e.Key.Text, humanize.Hint(e.Key.Text, names))
			l.incomplete = true
			continue
		}
		s := l.settings(e.Value, e.Key.At, t.Config, "the source "+t.Name, nil)
		normal := s.normalize()
		if normal != nil && t.Validate != nil {
			s.report(t.Validate(normal))
		}
		if len(l.config.Sources) == 0 {
			l.config.Role = t.Role
		} else if t.Role != l.config.Role {
			l.errorf(e.Key.At, "%s is a source for the %s role and %s for the %s role, but a process has one role: give each its own configuration",
				t.Name, t.Role, l.config.Sources[0].Type.Name, l.config.Role)
			l.incomplete = true
		}
		l.incomplete = l.incomplete || normal == nil
		l.config.Sources = append(l.config.Sources, Source{Type: t, Settings: normal})
	}
	if len(l.sources) == 0 && l.errors == 0 && l.options.DetectSource != nil {
		l.detectSource(ctx)
	}
}

func (l *loader) sourceType(name string) *engine.SourceType {
	if i := slices.IndexFunc(l.options.Sources, func(t *engine.SourceType) bool { return t.Name == name }); i >= 0 {
		return l.options.Sources[i]
	}
	return nil
}

func (l *loader) detectSource(ctx context.Context) {
	source, err := l.options.DetectSource(ctx)
	if err == nil {
		source.Settings, err = source.Type.Config.Normalize(source.Settings)
	}
	if err != nil {
		l.errorf(position{}, "the configuration names no source, and none was detected: %v", err)
		return
	}
	l.config.Role, l.config.Sources = source.Type.Role, []Source{source}
}

// possibleSources are the configured ones, or else all that might be detected.
func (l *loader) possibleSources() []Source {
	if len(l.config.Sources) > 0 {
		return l.config.Sources
	}
	var all []Source
	for _, t := range l.options.Sources {
		if t.Role == engine.Agent {
			all = append(all, Source{Type: t})
		}
	}
	return all
}

func emitted(sources []Source, event engine.EventType) bool {
	return slices.ContainsFunc(sources, func(s Source) bool { return slices.Contains(s.Type.Events, event) })
}

func (l *loader) placement(events []engine.EventType) engine.Placement {
	at := engine.Placement{Sources: map[string]json.RawMessage{}, Events: events}
	for _, source := range l.config.Sources {
		at.Role, at.Sources[source.Type.Name] = l.config.Role, source.Settings
	}
	return at
}
