package pipelines

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
	"github.com/lastcall-dev/lastcall/internal/markdown"
)

// Reference returns the Markdown page that lists every key, source, action and scope field.
func Reference(actions []*engine.Action, sources []*engine.SourceType) string {
	var page referencePage
	page.Paragraph("# Configuration reference")
	page.Paragraph("Every key, source and action of a configuration. [Writing pipelines](pipelines.md) explains how they fit together. " +
		"A duration is written as `90s`, `1h30m` or `2d`. This page is generated from the definitions that `lastcall validate` checks against.")

	page.Paragraph("## Keys")
	for _, section := range []struct {
		title string
		keys  engine.Field
	}{{"File", fileKeys}, {"Pipeline", pipelineKeys}, {"Step", stepKeys}, {"Plugin", pluginKeys}, {"Event type", eventTypeKeys}} {
		page.Paragraph("### " + section.title)
		page.settings("Key", section.keys)
	}

	page.Paragraph("## Events")
	var events [][]string
	for _, event := range engine.EventTypes() {
		var from []string
		for _, source := range sources {
			if slices.Contains(source.Events, event) {
				from = append(from, source.Name)
			}
		}
		events = append(events, []string{markdown.Code(string(event)), markdown.Code(from...)})
	}
	page.Table([]string{"Event", "Sources"}, events)

	page.Paragraph("## Sources")
	for _, source := range sources {
		page.Paragraph("### " + markdown.Code(source.Name))
		page.Paragraph(source.Summary)
		page.Paragraph(source.Doc)
		events := markdown.Code(eventNames(source.Events)...)
		if source.DeclaredEvents {
			events += ", and those under `eventTypes`"
		}
		page.Paragraph(fmt.Sprintf("Role: %s. Events: %s.", source.Role, events))
		page.settings("Setting", source.Config)
		page.permissions(source.Permissions)
	}

	page.Paragraph("## Actions")
	for _, action := range sorted(actions) {
		page.Paragraph("### " + markdown.Code(action.Name))
		page.Paragraph(action.Summary)
		page.Paragraph(action.Doc)
		page.Paragraph(behaviour(action))
		page.settings("Setting", action.Config)
		page.values("Output", action.Outputs)
		page.permissions(action.Permissions)
	}

	page.Paragraph("## What expressions and templates see")
	page.Paragraph("CEL also has `now`, the present time. In a template each name starts with a dot, as in `{{ .node.name }}`.")
	page.values("Name", engine.Field{Fields: expr.Fields()})
	return page.String()
}

type referencePage struct{ markdown.Page }

func (m *referencePage) settings(heading string, f engine.Field) {
	var rows [][]string
	for _, field := range flat("", f) {
		preset := markdown.Code(field.Default)
		if field.Required && field.Default == "" {
			preset = "required"
		}
		rows = append(rows, []string{markdown.Code(field.Name), typeName(field), preset, explanation(field)})
	}
	m.Table([]string{heading, "Type", "Default", "Meaning"}, rows)
}

func (m *referencePage) values(heading string, f engine.Field) {
	var rows [][]string
	for _, field := range flat("", f) {
		if field.Doc != "" || leaf(field).Kind != engine.KindObject {
			rows = append(rows, []string{markdown.Code(field.Name), typeName(field), explanation(field)})
		}
	}
	m.Table([]string{heading, "Type", "Meaning"}, rows)
}

func (m *referencePage) permissions(all []engine.Permission) {
	var rows [][]string
	for _, p := range all {
		notes := p.Why
		switch {
		case p.If != "":
			notes = "With " + markdown.Code(p.If) + ". " + notes
		case p.NamespaceFrom != "":
			notes = "Only in its " + markdown.Code(p.NamespaceFrom) + ". " + notes
		case p.NameFrom != "":
			notes = "Only its " + markdown.Code(p.NameFrom) + ". " + notes
		case p.PlanOnly:
			notes = "For plans and dry runs. " + notes
		}
		rows = append(rows, []string{p.API, cmp.Or(p.Resource, "any"), markdown.Code(p.Verbs...), strings.TrimSpace(notes)})
	}
	m.Table([]string{"Permission in", "Resource", "Verbs", "Notes"}, rows)
}

// flat lists an object's fields and theirs in turn, each named by its path.
func flat(prefix string, f engine.Field) []engine.Field {
	var all []engine.Field
	for _, field := range f.Fields {
		field.Name = prefix + field.Name
		path, inner := field.Name, field
		for ; inner.Elem != nil; inner = *inner.Elem {
			if inner.Kind == engine.KindList {
				path += "[]"
			} else {
				path += ".NAME"
			}
		}
		all = append(append(all, field), flat(path+".", inner)...)
	}
	return all
}

func leaf(f engine.Field) engine.Field {
	for f.Elem != nil {
		f = *f.Elem
	}
	return f
}

func typeName(f engine.Field) string {
	switch {
	case f.Elem != nil && f.Elem.Kind != engine.KindAny && f.Elem.Elem == nil:
		return fmt.Sprintf("%s of %ss", f.Kind, typeName(*f.Elem))
	case f.Format == "cel":
		return "CEL expression"
	case f.Format == "selector":
		return "label selector"
	}
	return cmp.Or(f.Format, string(f.Kind))
}

func explanation(f engine.Field) string {
	text := f.Doc
	if words := leaf(f).Enum; len(words) > 0 {
		text += " One of " + markdown.Code(words...) + "."
	}
	if f.Secret {
		text += " Kept secret."
	}
	return strings.TrimSpace(text)
}

// behaviour says how the runner treats the action.
func behaviour(action *engine.Action) string {
	var facts []string
	add := func(holds bool, fact string) {
		if holds {
			facts = append(facts, fact)
		}
	}
	add(action.Timeout > 0, fmt.Sprintf("Its default timeout is %s.", action.Timeout))
	add(action.Traits.Has(engine.Endless), "It needs `background: true`.")
	add(action.Traits.Has(engine.Waits), "Ahead of a drain, it is stopped when the drain has to start.")
	add(action.Traits.Has(engine.NeedsPod), "It can stand only under a drain's `eachPod`.")
	add(action.Traits.Has(engine.NeedsNode), "It is skipped for an instance that has no Node.")
	add(action.Traits.Has(engine.Destructive), "A drill skips it unless told otherwise.")
	add(action.Traits.Has(engine.EditsNode) || action.Undo != nil && !action.Traits.Has(engine.SeldomUndone), "It is undone if the machine stays.")
	return strings.Join(facts, " ")
}

func sorted(actions []*engine.Action) []*engine.Action {
	return slices.SortedFunc(slices.Values(actions), func(a, b *engine.Action) int { return cmp.Compare(a.Name, b.Name) })
}
