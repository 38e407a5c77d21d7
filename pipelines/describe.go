package pipelines

import (
	"strings"
	"unicode/utf8"

	"github.com/lastcall-dev/lastcall/engine"
)

// Describe returns one action's part of the [Reference], as plain text for a terminal.
func Describe(action *engine.Action) string {
	parts := []string{wrap(action.Name+": "+action.Summary, "")}
	for _, text := range []string{action.Doc, behaviour(action)} {
		if text != "" {
			parts = append(parts, wrap(text, ""))
		}
	}
	if settings := describeFields(action.Config); settings != "" {
		parts = append(parts, "Settings (under with):\n"+settings)
	} else {
		parts = append(parts, "It has no settings.\n")
	}
	if outputs := describeFields(action.Outputs); outputs != "" {
		parts = append(parts, "Outputs:\n"+outputs)
	}
	return strings.Join(parts, "\n")
}

func describeFields(f engine.Field) string {
	var out strings.Builder
	for _, field := range flat("", f) {
		out.WriteString("  " + field.Name + " (" + typeName(field))
		if field.Default != "" {
			out.WriteString(", default " + field.Default)
		} else if field.Required {
			out.WriteString(", required")
		}
		out.WriteString(")\n" + wrap(explanation(field), "      "))
	}
	return out.String()
}

// wrap breaks long lines of prose, and drops Markdown's code marks. Code blocks and tables stay as they are.
func wrap(text, indent string) string {
	const width = 80
	var out strings.Builder
	fenced := false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "```") {
			fenced = !fenced
			continue
		}
		if fenced || strings.HasPrefix(line, "|") {
			out.WriteString(indent + "  " + strings.TrimRight(line, "\n") + "\n")
			continue
		}
		row := ""
		for word := range strings.FieldsSeq(strings.ReplaceAll(line, "`", "")) {
			switch {
			case row == "":
				row = indent + word
			case utf8.RuneCountInString(row+" "+word) > width:
				out.WriteString(row + "\n")
				row = indent + word
			default:
				row += " " + word
			}
		}
		out.WriteString(row + "\n")
	}
	return out.String()
}
