package plugincmd

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
)

const sdkModule = "github.com/lastcall-dev/lastcall"

//go:embed all:scaffold
var scaffold embed.FS

var (
	pluginName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	modulePath = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._~/-]*$`)
)

// project is what the scaffold's templates see.
type project struct {
	Name, Module string
	// SDK is the checkout of lastcall to build against, or empty.
	SDK string
	// Source asks for a source in place of an action.
	Source bool
}

func newCommand() *cobra.Command {
	var p project
	cmd := &cobra.Command{
		Use:   "new NAME",
		Short: "Write a new Go plugin into ./NAME",
		Long:  "New writes a Go module with one working action or source, its test, a Dockerfile and a README.",
		Example: `  lastcall plugin new kafka
  lastcall plugin new gpu --source
  lastcall plugin new kafka --module example.com/platform/kafka --sdk ~/src/lastcall`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give the plugin one name, as in: lastcall plugin new kafka")
			}
			return nil
		},
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			p.Name = args[0]
			if err := p.resolve(); err != nil {
				return err
			}
			if err := p.write(); err != nil {
				return err
			}
			return p.templates().ExecuteTemplate(cmd.OutOrStdout(), "next", p)
		},
	}
	cmd.Flags().BoolVar(&p.Source, "source", false, "write a source of events, not an action")
	cmd.Flags().StringVar(&p.Module, "module", "", "the Go module's `path` (default example.com/NAME)")
	cmd.Flags().StringVar(&p.SDK, "sdk", "", "build against the checkout of lastcall in this `folder`")
	return cmd
}

func (p *project) resolve() (err error) {
	if !pluginName.MatchString(p.Name) {
		return fmt.Errorf("%q cannot name a plugin: use small letters, digits and hyphens, and begin with a letter", p.Name)
	}
	if p.Module == "" {
		p.Module = "example.com/" + p.Name
	}
	if !modulePath.MatchString(p.Module) {
		return fmt.Errorf("--module %q is not a Go module path, such as example.com/platform/%s", p.Module, p.Name)
	}
	if p.SDK == "" {
		return nil
	}
	if !isCheckout(p.SDK) {
		return fmt.Errorf("--sdk %s is not a checkout of lastcall: it has no go.mod for %s", p.SDK, sdkModule)
	}
	p.SDK, err = filepath.Abs(p.SDK)
	return err
}

func isCheckout(folder string) bool {
	mod, _ := os.ReadFile(filepath.Join(folder, "go.mod"))
	words := strings.Fields(string(mod))
	return len(words) > 1 && words[1] == sdkModule
}

// templates uses delimiters that leave a pipeline's own templates alone.
func (p project) templates() *template.Template {
	kind := "action"
	if p.Source {
		kind = "source"
	}
	return template.Must(template.New("").Delims("[[", "]]").ParseFS(scaffold, "scaffold/*.tmpl", "scaffold/commands", "scaffold/"+kind+"/*"))
}

func (p project) write() error {
	if err := os.Mkdir(p.Name, 0o777); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("./%s already exists: choose another name, or move it away", p.Name)
	} else if err != nil {
		return err
	}
	for _, t := range p.templates().Templates() {
		name, isFile := strings.CutSuffix(t.Name(), ".tmpl")
		if !isFile {
			continue
		}
		var text bytes.Buffer
		err := t.Execute(&text, p)
		if err == nil {
			err = os.WriteFile(filepath.Join(p.Name, name), text.Bytes(), 0o666)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("writing %s: %w", name, err), os.RemoveAll(p.Name))
		}
	}
	return nil
}
