package main

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/commands"
	"github.com/lastcall-dev/lastcall/internal/markdown"
)

func writeCommandReference() error {
	root := commands.Root(commands.NewApp(""))
	root.InitDefaultCompletionCmd()
	all := subcommands(root)

	var page markdown.Page
	page.Paragraph("# Command reference")
	page.Paragraph("This page is generated from the commands' own `--help`. [Operating](operating.md) shows how they are used.")
	describe(&page, root.Long)
	var index [][]string
	for _, cmd := range all {
		anchor := strings.ReplaceAll(cmd.CommandPath(), " ", "-")
		index = append(index, []string{"[" + markdown.Code(cmd.CommandPath()) + "](#" + anchor + ")", cmd.Short})
	}
	page.Table([]string{"Command", "What it does"}, index)

	for _, cmd := range all {
		page.Paragraph("## " + markdown.Code(cmd.CommandPath()))
		page.Block("text", cmd.UseLine())
		if cmd.Long == "" {
			page.Paragraph(cmd.Short + ".")
		}
		describe(&page, cmd.Long)
		page.Table([]string{"Flag", "Default", "Meaning"}, flagRows(cmd))
		page.Block("sh", unindent(cmd.Example))
	}
	return os.WriteFile("../docs/commands.md", []byte(page.String()), 0o644)
}

// subcommands lists the commands that do something. One entry stands for the completion of all shells.
func subcommands(parent *cobra.Command) []*cobra.Command {
	var all []*cobra.Command
	for _, cmd := range parent.Commands() {
		switch {
		case cmd.Hidden:
		case cmd.HasSubCommands() && cmd.Name() != "completion":
			all = append(all, subcommands(cmd)...)
		default:
			all = append(all, cmd)
		}
	}
	return all
}

// describe keeps the layout of a paragraph that is indented.
func describe(page *markdown.Page, help string) {
	for paragraph := range strings.SplitSeq(help, "\n\n") {
		if strings.HasPrefix(paragraph, "  ") {
			page.Block("text", unindent(paragraph))
		} else {
			page.Paragraph(plain(strings.Join(strings.Fields(paragraph), " ")))
		}
	}
}

func flagRows(cmd *cobra.Command) (rows [][]string) {
	cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		name := markdown.Code(strings.TrimSpace("--" + flag.Name + " " + value))
		if flag.Shorthand != "" {
			name = markdown.Code("-"+flag.Shorthand) + ", " + name
		}
		preset := flag.DefValue
		if slices.Contains([]string{"false", "[]", "0", "0s"}, preset) {
			preset = ""
		}
		rows = append(rows, []string{name, markdown.Code(preset), plain(usage)})
	})
	return rows
}

var (
	indent = regexp.MustCompile(`(?m)^  `)
	// plain keeps Markdown from reading a meaning into text that was written for a terminal.
	plain = strings.NewReplacer("*", `\*`, "<", `\<`, "$", `\$`).Replace
)

func unindent(text string) string { return indent.ReplaceAllString(text, "") }
