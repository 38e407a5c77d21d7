// Package markdown writes the generated pages of the manual.
package markdown

import (
	"slices"
	"strings"
)

// Page is empty at first. What has no content is left out of it.
type Page struct{ text strings.Builder }

// Paragraph adds text or a heading.
func (p *Page) Paragraph(text string) {
	if text = strings.TrimSpace(text); text != "" {
		p.text.WriteString(text + "\n\n")
	}
}

// Block adds text that is shown as it is written.
func (p *Page) Block(language, text string) {
	if text != "" {
		p.Paragraph("```" + language + "\n" + text + "\n```")
	}
}

// Table adds a table.
func (p *Page) Table(heading []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	cell := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, row := range slices.Concat([][]string{heading, slices.Repeat([]string{"---"}, len(heading))}, rows) {
		for _, text := range row {
			p.text.WriteString("| " + cell.Replace(text) + " ")
		}
		p.text.WriteString("|\n")
	}
	p.text.WriteString("\n")
}

func (p *Page) String() string { return strings.TrimSpace(p.text.String()) + "\n" }

// Code lists words as code, with commas between them.
func Code(words ...string) string {
	if joined := strings.Join(words, "`, `"); joined != "" {
		return "`" + joined + "`"
	}
	return ""
}
