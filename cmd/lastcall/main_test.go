package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/cli"
	"github.com/lastcall-dev/lastcall/cmd/lastcall/internal/commands"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"lastcall": main})
}

// nowhere is on loopback, and nothing listens there.
const nowhere = "127.0.0.1:1"

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars,
				"AWS_ENDPOINT_URL=http://"+nowhere, "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://"+nowhere,
				"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_REGION=us-east-1",
				"GCE_METADATA_HOST="+nowhere, "LASTCALL_AZURE_METADATA_ENDPOINT=http://"+nowhere,
				// The race detector otherwise sleeps for a second at each exit.
				"GORACE=atexit_sleep_ms=0",
			)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits is the script command "exits STATUS PROGRAM ARG...".
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err, status := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", status, args[0])
	}
}

// lastcall runs a command line in this process.
func lastcall(t *testing.T, args ...string) (output string, status int) {
	t.Helper()
	var out bytes.Buffer
	root := commands.Root(commands.NewApp(buildVersion()))
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	status = cli.Execute(t.Context(), root)
	return out.String(), status
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if visit(cmd); cmd.Hidden || cmd.HasSubCommands() {
				continue
			}
			help, status := lastcall(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
			if _, examples, _ := strings.Cut(help, "Examples:"); status != 0 || cmd.Short == "" || !strings.Contains(examples, cmd.CommandPath()) {
				t.Errorf("%s --help lacks a summary or an example:\n%s", cmd.CommandPath(), help)
			}
		}
	}
	visit(commands.Root(commands.NewApp(buildVersion())))
}

func TestStartersAreValidWithoutWarningsAndPassTheirTests(t *testing.T) {
	for _, cloud := range []string{"aws", "gce", "azure"} {
		for _, role := range []string{"agent", "controller"} {
			t.Run(cloud+" "+role, func(t *testing.T) {
				t.Chdir(t.TempDir())
				for _, line := range []string{"init --cloud " + cloud + " --role " + role, "test .", "validate --strict ."} {
					if out, status := lastcall(t, strings.Fields(line)...); status != 0 {
						t.Fatalf("%s:\n%s", line, out)
					}
				}
				// The webhook that the starter offers in a comment must work once it is let in.
				before, offer, _ := strings.Cut(readFile(t, "lastcall.yaml"), "# stepGroups:")
				offer, after, _ := strings.Cut(offer, "\n\n")
				writeFile(t, "lastcall.yaml", before+"stepGroups:"+strings.ReplaceAll(offer, "\n# ", "\n")+"\n"+after+"    finally: [{include: notify}]\n")
				t.Setenv("WEBHOOK_URL", "http://"+nowhere)
				if out, status := lastcall(t, "validate", "--strict", "."); status != 0 || !strings.Contains(out, "valid: "+role) {
					t.Errorf("with the webhook:\n%s", out)
				}
			})
		}
	}
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func writeFile(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
