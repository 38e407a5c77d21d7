package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-dev/lastcall/engine"
	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func pluginTool(t *testing.T, dir string, env []string, argv ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, out)
	}
}

// scaffold makes the plugin "hello" outside the checkout, and builds, tests and validates it.
func scaffold(t *testing.T, flags ...string) (dir string) {
	checkout, err := filepath.Abs("../..")
	lab.Check(t, err)
	parent := t.TempDir()
	pluginCLI(t, parent, 0, append([]string{"plugin", "new", "hello", "--sdk", checkout}, flags...)...)
	dir = filepath.Join(parent, "hello")

	// These stand for "go mod tidy", which needs the network. With every requirement
	// of the checkout listed, Go looks for no module beyond those that built this test.
	for _, name := range []string{"go.mod", "go.sum"} {
		theirs, err := os.ReadFile(filepath.Join(checkout, name))
		lab.Check(t, err)
		own, _ := os.ReadFile(filepath.Join(dir, name))
		if _, required, ok := bytes.Cut(theirs, []byte("\nrequire (")); ok {
			theirs = append([]byte("\nrequire ("), required...)
		}
		lab.Check(t, os.WriteFile(filepath.Join(dir, name), append(own, theirs...), 0o600))
	}
	offline := []string{"GOFLAGS=-mod=mod -buildvcs=false", "GOPROXY=off", "GOWORK=off"}

	pluginTool(t, dir, offline, "go", "build", "-o", "hello", ".")
	pluginTool(t, dir, offline, "go", "test", "-vet=off", "./...")
	pluginCLI(t, dir, 0, "validate", "lastcall.yaml")
	return dir
}

func TestScaffoldedPluginWorksOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	dir := scaffold(t)
	pluginCLI(t, dir, 0, "plugin", "check", "./hello", "--run", "--start-timeout", "1m")

	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q]", filepath.Join(dir, "hello")), "{name: greet, uses: p/greet}")
	r.interrupt(2*time.Minute).expect(t, "greet", engine.Success, "Goodbye, "+r.node.Name)
}

func TestExecPluginRunsProgramsWithoutAShell(t *testing.T) {
	t.Parallel()
	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q], env: {PASSED: declared}", pluginProgram(t, "examples/exec")), `
      {name: input, uses: p/run, with: {command: [cat]}},
      {name: text, uses: p/run, with: {command: [echo, "{{ .steps.input.outputs.type }}; $(id)"]}},
      {name: env, uses: p/run, with: {command: [env], env: {TOKEN: hunter2}}}`, "UNDECLARED=private")
	report := r.interrupt(2 * time.Minute)
	report.expect(t, "input", engine.Success, lab.InstanceID(r.node))
	report.expect(t, "text", engine.Success, `"spot-interruption; $(id)"`)
	report.expect(t, "env", engine.Success, "PASSED=declared")
	report.expect(t, "env", engine.Success, "TRACEPARENT=00-"+report.Run.TraceID)
	for _, private := range []string{"UNDECLARED", "AWS_", "hunter2"} {
		if outputs := string(report.Steps["env"].Outputs); strings.Contains(outputs, private) {
			t.Errorf("%s shows in %s", private, outputs)
		}
	}
}

func TestAlertmanagerPluginSilencesAndLiftsOnUndo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	lab.Check(t, os.WriteFile(filepath.Join(dir, "am.yaml"), []byte("route: {receiver: none}\nreceivers: [{name: none}]\n"), 0o600))
	address, err := lab.FreeAddr()
	lab.Check(t, err)
	url := "http://" + address
	alertmanager := lab.Start(t, lab.Command{Program: lab.Program(t, "prometheus-alertmanager"), Dir: dir, Args: []string{
		"--config.file=am.yaml", "--storage.path=data", "--cluster.listen-address=", "--web.listen-address=" + address,
	}})
	lab.Check(t, alertmanager.WaitHTTP(t.Context(), url+"/-/ready"))
	program := pluginProgram(t, "examples/alertmanager")

	r := newPluginRig(t)
	resp, err := http.Post(url+"/api/v2/alerts", "application/json", strings.NewReader(fmt.Sprintf(
		`[{"labels": {"alertname": "NodeDown", "node": %q}}, {"labels": {"alertname": "NodeDown", "node": "another"}}]`, r.node.Name)))
	lab.Check(t, err)
	resp.Body.Close()
	expectSilenced := func(want string) {
		t.Helper()
		lab.Await(t, func() error {
			var alerts []struct{ Labels struct{ Node string } }
			pluginGetJSON(t, url+"/api/v2/alerts?active=false&unprocessed=false", &alerts)
			if got := fmt.Sprint(alerts); got != want {
				return fmt.Errorf("the silenced alerts are %s, not %s", got, want)
			}
			return nil
		})
	}

	r.start(fmt.Sprintf("command: [%q]", program), fmt.Sprintf("{name: silence, uses: p/silence, with: {url: %q}}", url))
	maintenance := lab.EC2Notices{MaintenanceTime: time.Now().Add(time.Hour), MaintenanceCode: "system-reboot", MaintenanceState: "active"}
	lab.Check(t, r.imds.Set(t.Context(), maintenance))
	report := r.report()
	report.expect(t, "silence", engine.Success, "silenceID")
	r.expectSpan(report, "create silence", "silence")
	expectSilenced("[{{" + r.node.Name + "}}]")

	maintenance.MaintenanceState = "canceled"
	lab.Check(t, r.imds.Set(t.Context(), maintenance))
	expectSilenced("[]")
	r.AwaitCordon(r.node.Name, false)

	// The check runs the step twice, which must make one more silence and not two.
	pluginCLI(t, dir, 0, "plugin", "check", program, "--run", "--start-timeout", "1m", "--with", fmt.Sprintf(`{"url": %q}`, url))
	var silences []struct{ Status struct{ State string } }
	pluginGetJSON(t, url+"/api/v2/silences", &silences)
	if got := fmt.Sprint(silences); got != "[{{expired}} {{expired}}]" {
		t.Errorf("the silences are %s", got)
	}
}

func pluginGetJSON(t *testing.T, url string, reply any) {
	t.Helper()
	resp, err := http.Get(url)
	lab.Check(t, err)
	defer resp.Body.Close()
	lab.Check(t, json.NewDecoder(resp.Body).Decode(reply))
}

func TestPythonPluginServesAStep(t *testing.T) {
	t.Parallel()
	python, stubs := lab.Program(t, "python3-grpc"), t.TempDir()
	script, err := filepath.Abs("../../plugins/examples/python/plugin.py")
	lab.Check(t, err)
	pluginTool(t, "../..", nil, python, "-m", "grpc_tools.protoc", "-I", "proto",
		"--python_out="+stubs, "--grpc_python_out="+stubs, "lastcall/plugin/v1/plugin.proto")
	service := lab.NewWebhook(t)
	service.Always(lab.Reply{Body: "saved"})
	service.Script(lab.Reply{Status: http.StatusServiceUnavailable}, lab.Reply{Status: http.StatusAccepted})

	r := newPluginRig(t)
	r.start(fmt.Sprintf("command: [%q, %q], env: {PYTHONPATH: %q}", python, script, stubs),
		fmt.Sprintf("{name: save, uses: p/checkpoint, with: {url: %q, interval: 10ms}}", service.URL))
	report := r.interrupt(2 * time.Minute)
	report.expect(t, "save", engine.Success, `"saved"`)
	r.expectSpan(report, "request checkpoint", "save")
	r.awaitLog("checkpoint saved")
	calls := service.Calls()
	if len(calls) != 3 || !strings.Contains(string(calls[2].Body), r.node.Name) ||
		!strings.Contains(calls[2].Header.Get("Traceparent"), report.Run.TraceID) ||
		calls[0].Header.Get("Idempotency-Key") != calls[2].Header.Get("Idempotency-Key") {
		t.Errorf("the service got %+v", calls)
	}

	pluginCLI(t, stubs, 0, "plugin", "check", python, script, "--run", "--start-timeout", "1m",
		"--env", "PYTHONPATH="+stubs, "--with", fmt.Sprintf(`{"url": %q}`, service.URL), "--pod", `{"name": "db-0"}`)
	if body := string(service.Calls()[3].Body); !strings.Contains(body, "default/db-0") {
		t.Errorf("for a pod, the service got %s", body)
	}
}
