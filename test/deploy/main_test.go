// Package deploy_test installs what deploy/ ships, and runs the binary as it was installed.
package deploy_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func shipped(path string) string { return filepath.Join(lab.Root(), "deploy", path) }

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	lab.Check(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	lab.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	lab.Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func binary(t *testing.T) string {
	t.Helper()
	path, err := lab.Binary()
	lab.Check(t, err)
	return path
}

// attempt runs a program to its end in the lab's environment.
func attempt(t *testing.T, c lab.Command) (p *lab.Process, ok bool) {
	t.Helper()
	p, err := lab.StartProcess(c)
	lab.Check(t, err)
	t.Cleanup(p.Kill)
	code, err := p.Wait(t.Context())
	lab.Check(t, err)
	return p, code == 0
}

// succeed is attempt for a program that must succeed. It returns the standard output.
func succeed(t *testing.T, c lab.Command) string {
	t.Helper()
	p, ok := attempt(t, c)
	if !ok {
		t.Fatalf("%s %q failed:\n%s", c.Program, c.Args, p.Logs())
	}
	return p.Stdout()
}

// serve serves a stand-in on loopback until the processes started after it have stopped.
func serve(t *testing.T, standIn http.Handler) string {
	server := httptest.NewServer(standIn)
	t.Cleanup(server.Close)
	return server.URL
}
