// Package commands puts the command line together, for the program and for its reference.
package commands

import (
	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/builtin"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/copycmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/doctorcmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/drillcmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/historycmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/importcmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/initcmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/pausecmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/plancmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/plugincmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/riskcmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/runcmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/statuscmd"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/testcmd"
	"github.com/lastcall-dev/lastcall/internal/deps"
)

// NewApp has the built-in sources and actions.
func NewApp(version string) *cli.App {
	return cli.App{Version: version, Wire: builtin.Wire}.With(&deps.Deps{})
}

// Root returns the program's command, with all the others under it.
func Root(app *cli.App) *cobra.Command {
	root := app.Root()
	root.AddCommand(
		runcmd.Command(app),
		plancmd.Command(app),
		riskcmd.Command(app),
		historycmd.Command(),
		drillcmd.Trigger(app),
		drillcmd.Retry(),
		drillcmd.Restore(),
		pausecmd.Pause(),
		pausecmd.Resume(),
		statuscmd.Command(),
		doctorcmd.Command(app),
		plugincmd.Command(),
		copycmd.Command(),
		testcmd.Command(app),
		initcmd.Command(app),
		importcmd.Command(app),
	)
	return root
}
