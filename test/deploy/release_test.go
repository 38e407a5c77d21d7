package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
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

func TestRelease(t *testing.T) {
	t.Parallel()
	dist := t.TempDir()
	// Other platforms or flags would compile every dependency again.
	settings := []string{"DIST=" + dist, "VERSION=" + version, "PLATFORMS=" + runtime.GOOS + "/" + runtime.GOARCH, "BUILD_FLAGS=-buildvcs=false"}

	t.Run("archive has a checksum and its binary drains a node", func(t *testing.T) {
		build(t, lab.Root(), "make", append(settings, "dist")...)
		name := fmt.Sprintf("lastcall_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
		archive, unpacked := filepath.Join(dist, name+".tar.gz"), t.TempDir()
		want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(read(t, archive))), name)
		if got := read(t, filepath.Join(dist, "checksums.txt")); got != want {
			t.Errorf("checksums.txt has %q, want %q", got, want)
		}
		build(t, unpacked, "tar", "-xzf", archive)
		wantBinaryDrains(t, filepath.Join(unpacked, name, "lastcall"))
	})

	t.Run("image runs version and validate", func(t *testing.T) {
		store := t.TempDir()
		options := []string{"--root", filepath.Join(store, "root"), "--runroot", filepath.Join(store, "run"), "--storage-driver=vfs"}
		buildah := func(args ...string) string {
			return strings.TrimSpace(build(t, lab.Root(), "buildah", append(options, args...)...))
		}
		lab.Program(t, "buildah")
		// Without root, the store's files belong to other user ids.
		t.Cleanup(func() {
			_ = exec.Command("buildah", append(options, "rm", "--all")...).Run()
			_ = exec.Command("buildah", append(options, "rmi", "--all", "--force")...).Run()
		})
		build(t, lab.Root(), "make", append(settings, "BUILDAH_ISOLATION=chroot", "BUILDER=buildah "+strings.Join(options, " "), "image")...)
		if user := buildah("inspect", "--type=image", "--format={{.OCIv1.Config.User}}", "lastcall:"+version); user != "65532:65532" {
			t.Errorf("the image runs as %q", user)
		}
		buildah("from", "--pull-never", "--name=lastcall", "lastcall:"+version)
		if got := buildah("run", "--isolation=chroot", "lastcall", "lastcall", "version"); !strings.Contains(got, version) {
			t.Errorf("version printed %q", got)
		}
		// The time zone shows that the image needs no zoneinfo files.
		config := write(t, filepath.Join(t.TempDir(), "lastcall.yaml"), "sources: {nodeAge: {nodeSelector: a=b, timeZone: Europe/Berlin, allowedHours: ['Mon-Sun 09:00-17:00']}}")
		buildah("copy", "lastcall", config, "/lastcall.yaml")
		if got := buildah("run", "--isolation=chroot", "lastcall", "lastcall", "validate", "/lastcall.yaml"); !strings.Contains(got, "valid: controller") {
			t.Errorf("validate printed %q", got)
		}
	})
}
