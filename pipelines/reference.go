package pipelines

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/internal/expr"
)

// Reference returns the Markdown page that lists every key, source, action and scope field.
func Reference(actions []*engine.Action, sources []*engine.SourceType) string {
	var page markdown
	page.paragraph("# Reference")
	page.paragraph("Every key, source and action of a configuration. [Writing pipelines](pipelines.md) explains how they fit together. " +
		"A duration is written as `90s`, `1h30m` or `2d`. This page is generated from the definitions that `lastcall validate` checks against.")

	page.paragraph("## Keys")
	for _, section := range []struct {
		title string
		keys  engine.Field
	}{{"File", fileKeys}, {"Pipeline", pipelineKeys}, {"Step", stepKeys}, {"Plugin", pluginKeys}, {"Event type", eventTypeKeys}} {
		page.paragraph("### " + section.title)
		page.settings("Key", section.keys)
	}

	page.paragraph("## Events")
	var events [][]string
	for _, event := range engine.EventTypes() {
		var from []string
		for _, source := range sources {
			if slices.Contains(source.Events, event) {
				from = append(from, source.Name)
			}
		}
		events = append(events, []string{code(string(event)), code(from...)})
	}
	page.table([]string{"Event", "Sources"}, events)

	page.paragraph("## Sources")
	for _, source := range sources {
		page.paragraph("### " + code(source.Name))
		page.paragraph(source.Summary)
		page.paragraph(source.Doc)
		events := code(eventNames(source.Events)...)
		if source.DeclaredEvents {
			events += ", and those under `eventTypes`"
		}
		page.paragraph(fmt.Sprintf("Role: %s. Events: %s.", source.Role, events))
		page.settings("Setting", source.Config)
		page.permissions(source.Permissions)
	}

	page.paragraph("## Actions")
	for _, action := range sorted(actions) {
		page.paragraph("### " + code(action.Name))
		page.paragraph(action.Summary)
		page.paragraph(action.Doc)
		page.paragraph(behaviour(action))
		page.settings("Setting", action.Config)
		page.values("Output", action.Outputs)
		page.permissions(action.Permissions)
	}

	page.paragraph("## What expressions and templates see")
	page.paragraph("CEL also has `now`, the present time. In a template each name starts with a dot, as in `{{ .node.name }}`.")
	page.values("Name", engine.Field{Fields: expr.Fields()})
	return strings.TrimSpace(page.String()) + "\n"
}

type markdown struct{ strings.Builder }

func (m *markdown) paragraph(text string) {
	if text = strings.TrimSpace(text); text != "" {
		m.WriteString(text + "\n\n")
	}
}

func (m *markdown) table(heading []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	cell := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, row := range slices.Concat([][]string{heading, slices.Repeat([]string{"---"}, len(heading))}, rows) {
		for _, text := range row {
			m.WriteString("| " + cell.Replace(text) + " ")
		}
		m.WriteString("|\n")
	}
	m.WriteString("\n")
}

func (m *markdown) settings(heading string, f engine.Field) {
	var rows [][]string
	for _, field := range flat("", f) {
		preset := code(field.Default)
		if field.Required && field.Default == "" {
			preset = "required"
		}
		rows = append(rows, []string{code(field.Name), typeName(field), preset, explanation(field)})
	}
	m.table([]string{heading, "Type", "Default", "Meaning"}, rows)
}

func (m *markdown) values(heading string, f engine.Field) {
	var rows [][]string
	for _, field := range flat("", f) {
		if field.Doc != "" || leaf(field).Kind != engine.KindObject {
			rows = append(rows, []string{code(field.Name), typeName(field), explanation(field)})
		}
	}
	m.table([]string{heading, "Type", "Meaning"}, rows)
}

func (m *markdown) permissions(all []engine.Permission) {
	var rows [][]string
	for _, p := range all {
		notes := p.Why
		switch {
		case p.If != "":
			notes = "With " + code(p.If) + ". " + notes
		case p.NamespaceFrom != "":
			notes = "Only in its " + code(p.NamespaceFrom) + ". " + notes
		case p.NameFrom != "":
			notes = "Only its " + code(p.NameFrom) + ". " + notes
		case p.PlanOnly:
			notes = "For plans and dry runs. " + notes
		}
		rows = append(rows, []string{p.API, cmp.Or(p.Resource, "any"), code(p.Verbs...), strings.TrimSpace(notes)})
	}
	m.table([]string{"Permission in", "Resource", "Verbs", "Notes"}, rows)
}

func code(words ...string) string {
	if joined := strings.Join(words, "`, `"); joined != "" {
		return "`" + joined + "`"
	}
	return ""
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
		text += " One of " + code(words...) + "."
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
