package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lastcall-dev/lastcall/internal/markdown"
)

// longestDefault is what fits in a table's cell.
const longestDefault = 80

// writeValuesReference takes each value's meaning from the comment above it.
func writeValuesReference() error {
	data, err := os.ReadFile("chart/values.yaml")
	if err != nil {
		return err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return fmt.Errorf("reading the chart's values: %w", err)
	}
	rows, err := valueRows("", document.Content[0])
	if err != nil {
		return err
	}
	var page markdown.Page
	page.Paragraph("# Chart values")
	page.Paragraph("This page is generated from the chart's [`values.yaml`](../deploy/chart/values.yaml). [Installing](install.md) says which to start with. " +
		"Helm refuses an unknown value, and a choice that cannot take effect.")
	page.Table([]string{"Value", "Default", "Meaning"}, rows)
	return os.WriteFile("../docs/values.md", []byte(page.String()), 0o644)
}

func valueRows(prefix string, values *yaml.Node) (rows [][]string, err error) {
	for entry := range slices.Chunk(values.Content, 2) {
		key, value := entry[0], entry[1]
		path, meaning := prefix+key.Value, commentText(key.HeadComment)
		if isSection(value) {
			inner, err := valueRows(path+".", value)
			if err != nil {
				return nil, err
			}
			if meaning != "" {
				rows = append(rows, []string{markdown.Code(path), "", meaning})
			}
			rows = append(rows, inner...)
			continue
		}
		if meaning == "" {
			return nil, fmt.Errorf("chart/values.yaml:%d: give %s a comment, which the manual shows as its meaning", key.Line, path)
		}
		preset, err := defaultText(value)
		if err != nil {
			return nil, fmt.Errorf("reading the default of %s: %w", path, err)
		}
		rows = append(rows, []string{markdown.Code(path), preset, meaning})
	}
	return rows, nil
}

// isSection tells a group of the chart's own values from one that goes to Kubernetes whole, such as an affinity.
func isSection(value *yaml.Node) bool {
	hasComment := func(key *yaml.Node) bool { return key.HeadComment != "" }
	return value.Kind == yaml.MappingNode && slices.ContainsFunc(value.Content, hasComment)
}

func commentText(comment string) string {
	var lines []string
	for line := range strings.Lines(comment) {
		lines = append(lines, strings.TrimSpace(strings.TrimPrefix(line, "#")))
	}
	return plain(strings.Join(lines, " "))
}

func defaultText(value *yaml.Node) (string, error) {
	if value.Kind == yaml.ScalarNode {
		return markdown.Code(value.Value), nil
	}
	var decoded any
	if err := value.Decode(&decoded); err != nil {
		return "", err
	}
	text, err := json.Marshal(decoded)
	if len(text) > longestDefault {
		return "See the file", err
	}
	return markdown.Code(string(text)), err
}
