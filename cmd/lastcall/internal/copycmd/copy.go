// Package copycmd is `lastcall copy`, with which the chart's init containers
// take a plugin out of an image that has no cp.
package copycmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

// Command returns the command. It is hidden, as only the chart has a use for it.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:     "copy PROGRAM DESTINATION",
		Short:   "Copy a program to a shared volume",
		Example: "  lastcall copy /plugins/kafka /opt/lastcall/kafka",
		Hidden:  true,
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := copyProgram(args[0], args[1]); err != nil {
				return fmt.Errorf("copying the program %s to %s: %w", args[0], args[1], err)
			}
			return nil
		},
	}
}

// copyProgram renames a finished copy into place, since an init container may be stopped and run again.
func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	partial, err := os.CreateTemp(filepath.Dir(to), ".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, source)
	if err := errors.Join(err, partial.Chmod(0o555), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), to)
}
