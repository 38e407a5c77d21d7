package cli

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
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

// Report prints a report, or its JSON. Unless it has passed, the command fails with no further words.
func (o *Output) Report(w io.Writer, report any, passed bool, printText func()) error {
	if !o.JSON() {
		printText()
	} else if err := WriteJSON(w, report); err != nil {
		return err
	}
	if !passed {
		return ErrReported
	}
	return nil
}

// WriteJSON prints a report for programs.
func WriteJSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}
