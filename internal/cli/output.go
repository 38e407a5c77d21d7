package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// Output is the value of a command's -o flag.
type Output string

// OutputFlag adds -o to a command that reports.
func OutputFlag(cmd *cobra.Command) *Output {
	o := Output("text")
	cmd.Flags().VarP(&o, "output", "o", "format of the report: text or json")
	Complete(cmd, "output", "text", "json")
	return &o
}

// Complete offers the shell a flag's values.
func Complete(cmd *cobra.Command, flag string, values ...string) {
	// It fails only for a flag that does not exist, which then has nothing to complete.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// JSON reports whether JSON was asked for.
func (o *Output) JSON() bool { return *o == "json" }

func (o *Output) String() string { return string(*o) }
func (o *Output) Type() string   { return "format" }

func (o *Output) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("it must be text or json")
	}
	*o = Output(value)
	return nil
}

// WriteJSON prints a report for programs.
func WriteJSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// IsTerminal reports whether a command's input or output is a person's terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Colours paints text if it is true.
type Colours bool

// ColoursFor turns colour on for a terminal, unless NO_COLOR says otherwise.
func ColoursFor(w io.Writer) Colours {
	return Colours(IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

func (c Colours) Good(text string) string { return c.paint(32, text) }
func (c Colours) Warn(text string) string { return c.paint(33, text) }
func (c Colours) Bad(text string) string  { return c.paint(31, text) }
func (c Colours) Bold(text string) string { return c.paint(1, text) }
func (c Colours) Dim(text string) string  { return c.paint(2, text) }

func (c Colours) paint(code int, text string) string {
	if !c {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, text)
}

// Count writes "1 error" or "2 errors".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
