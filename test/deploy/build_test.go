package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const version = "1.2.3-test"

// build runs a build tool in the developer's own environment, where the Go caches are.
func build(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), lab.Program(t, program), args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "MAKEFLAGS=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func wantBinaryDrains(t *testing.T, program string) {
	t.Helper()
	l := lab.New(t)
	p, interrupt := machine(t, l, lab.AWS)
	wantDrained(t, l, l.Run(lab.HandlerOptions{Binary: program, NodeName: p.node, Env: p.env}), p.node, interrupt)
}

func TestBinaryFromACloneDrainsANode(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(filepath.Join(lab.Root(), ".git")); err != nil {
		t.Skip("this copy of the source is not a git repository")
	}
	clone, bin := t.TempDir(), t.TempDir()
	build(t, clone, "git", "clone", "--quiet", "file://"+lab.Root(), ".")
	build(t, clone, "env", "GOBIN="+bin, "go", "install", "./cmd/lastcall")
	lab.Check(t, os.RemoveAll(clone))
	wantBinaryDrains(t, filepath.Join(bin, "lastcall"))
}

// makeHere builds a target for this machine, and returns the folder that has the result.
func makeHere(t *testing.T, target string) string {
	t.Helper()
	dist := t.TempDir()
	// Other platforms or flags would compile every dependency again.
	build(t, lab.Root(), "make", target, "DIST="+dist, "VERSION="+version, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "BUILD_FLAGS=-buildvcs=false")
	return dist
}

func TestArchiveHasAChecksumAndItsBinaryDrainsANode(t *testing.T) {
	t.Parallel()
	lab.Program(t, "goreleaser")
	dist := makeHere(t, "dist")
	name := fmt.Sprintf("lastcall_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
	archive, unpacked := filepath.Join(dist, name+".tar.gz"), t.TempDir()
	want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(read(t, archive))), name)
	if got := read(t, filepath.Join(dist, "checksums.txt")); got != want {
		t.Errorf("checksums.txt has %q, want %q", got, want)
	}
	build(t, unpacked, "tar", "-xzf", archive)
	wantBinaryDrains(t, filepath.Join(unpacked, name, "lastcall"))
}
