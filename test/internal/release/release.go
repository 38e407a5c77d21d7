// Package release runs `make release` in a copy of the source, and verifies the result as SECURITY.md tells users to.
package release

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// NewRegistry returns an empty registry, which keeps everything in memory.
func NewRegistry() http.Handler { return registry.New(registry.Logger(log.New(io.Discard, "", 0))) }

// Checkout is a git repository with the source as it is now, and a throwaway signing key.
type Checkout struct {
	Dir string
	// Registry is HOST/PATH.
	Registry string
	// Env adds to the environment of every command.
	Env []string

	t    *testing.T
	home string
}

// NewCheckout copies the source. The test fails if a command tries to reach anything but loopback.
func NewCheckout(t *testing.T, registry string) *Checkout {
	t.Helper()
	if _, err := os.Stat(filepath.Join(lab.Root(), ".git")); err != nil {
		t.Skip("this copy of the source is not a git repository")
	}
	for _, program := range []string{"make", "goreleaser", "syft", "cosign", "helm"} {
		lab.Program(t, program)
	}
	caches, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE").Output()
	lab.Check(t, err)
	buildCache, moduleCache, _ := strings.Cut(strings.TrimSpace(string(caches)), "\n")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a command tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)

	c := &Checkout{Dir: t.TempDir(), Registry: registry, t: t, home: t.TempDir()}
	c.Env = []string{
		"HOME=" + c.home, "PATH=" + os.Getenv("PATH") + ":" + filepath.Join(lab.Root(), ".tools", "bin"),
		"GOCACHE=" + buildCache, "GOMODCACHE=" + moduleCache, "GOPROXY=off", "CGO_ENABLED=0",
		"HTTP_PROXY=" + proxy.URL, "HTTPS_PROXY=" + proxy.URL, "COSIGN_PASSWORD=throwaway",
	}
	// Otherwise the go command leaves a child that writes to HOME while it is being removed.
	c.Run("go", "telemetry", "off")
	c.Run("git", "init", "--quiet")
	c.Run("git", "config", "user.name", "lab")
	c.Run("git", "config", "user.email", "lab@lab.test")
	c.Run("git", "--work-tree", lab.Root(), "add", "--all")
	c.Run("git", "checkout-index", "--all")
	c.Run("cosign", "generate-key-pair", "--output-key-prefix", filepath.Join(c.home, "cosign"))
	return c
}

// Try runs a program in the checkout, and returns all that it printed.
func (c *Checkout) Try(program string, args ...string) (output string, ok bool) {
	c.t.Helper()
	p, err := lab.StartProcess(lab.Command{Program: program, Args: args, Dir: c.Dir, Env: c.Env})
	lab.Check(c.t, err)
	defer p.Kill()
	code, err := p.Wait(c.t.Context())
	lab.Check(c.t, err)
	return p.Logs(), code == 0
}

// Run is [Checkout.Try] for a program that must succeed.
func (c *Checkout) Run(program string, args ...string) string {
	c.t.Helper()
	output, ok := c.Try(program, args...)
	if !ok {
		c.t.Fatalf("%s %q failed:\n%s", program, args, output)
	}
	return output
}

// Read returns a file of the checkout.
func (c *Checkout) Read(path string) string {
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join(c.Dir, path))
	lab.Check(c.t, err)
	return string(text)
}

// Write replaces a file of the checkout.
func (c *Checkout) Write(path, text string) {
	c.t.Helper()
	lab.Check(c.t, os.WriteFile(filepath.Join(c.Dir, path), []byte(text), 0o644))
}

// Commit gives the chart these versions, and commits everything.
func (c *Checkout) Commit(version, appVersion string) {
	c.t.Helper()
	const path = "deploy/chart/Chart.yaml"
	versions := fmt.Sprintf("version: %s\nappVersion: %q", version, appVersion)
	c.Write(path, regexp.MustCompile(`(?m)^version: .*\nappVersion: .*`).ReplaceAllString(c.Read(path), versions))
	c.Run("git", "add", "--all")
	c.Run("git", "commit", "--quiet", "--allow-empty", "--message", version)
}

// ReleaseArgs returns make's arguments for a release. A later setting overrides an earlier one.
func (c *Checkout) ReleaseArgs(settings ...string) []string {
	return append([]string{"release", "REGISTRY=" + c.Registry, "KEY=" + filepath.Join(c.home, "cosign.key")}, settings...)
}

// Release commits, tags and publishes a version.
func (c *Checkout) Release(version string, settings ...string) {
	c.t.Helper()
	c.Commit(version, version)
	c.Run("git", "tag", "v"+version)
	c.Run("make", c.ReleaseArgs(settings...)...)
}

// Image returns the reference of a version's image.
func (c *Checkout) Image(version string) string { return c.Registry + "/lastcall:" + version }

// Chart returns the reference of a version's chart.
func (c *Checkout) Chart(version string) string { return c.Registry + "/charts/lastcall:" + version }

// Digest returns what a reference points to now.
func (c *Checkout) Digest(reference string) string {
	c.t.Helper()
	digest, err := crane.Digest(reference)
	lab.Check(c.t, err)
	return digest
}

// Verify checks the signatures of the version that was released last, and that each fails once its artifact is changed.
func (c *Checkout) Verify(version string) {
	c.t.Helper()
	key := []string{"--key", filepath.Join(c.home, "cosign.pub"), "--insecure-ignore-tlog"}
	wantRefused := func(complaint string, args []string) {
		c.t.Helper()
		if output, ok := c.Try("cosign", args...); ok || !strings.Contains(output, complaint) {
			c.t.Errorf("after tampering, cosign %q succeeded: %t, and printed:\n%s", args, ok, output)
		}
	}

	for _, reference := range []string{c.Image(version), c.Chart(version)} {
		verify := append([]string{"verify", reference}, key...)
		c.Run("cosign", verify...)
		restore := c.tamper(reference)
		wantRefused("no signatures found", verify)
		restore()
	}

	const path = "dist/checksums.txt"
	verify := append([]string{"verify-blob", path, "--bundle", path + ".sigstore.json"}, key...)
	c.Run("cosign", verify...)
	checksums := c.Read(path)
	for line := range strings.Lines(checksums) {
		sum, file, _ := strings.Cut(strings.TrimSpace(line), "  ")
		if got := fmt.Sprintf("%x", sha256.Sum256([]byte(c.Read("dist/"+file)))); got != sum || !strings.Contains(file, version) {
			c.t.Errorf("%s has the checksum %s, and is listed with %s for %s", file, got, sum, version)
		}
	}
	c.Write(path, fmt.Sprintf("%x%s", sha256.Sum256([]byte("another archive")), checksums[2*sha256.Size:]))
	wantRefused("invalid signature", verify)
	c.Write(path, checksums)
}

// tamper points a tag at a changed copy of its artifact.
func (c *Checkout) tamper(reference string) (restore func()) {
	c.t.Helper()
	original := c.Digest(reference)
	image, err := crane.Pull(reference, crane.WithPlatform(&v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	lab.Check(c.t, err)
	changed := mutate.Annotations(image, map[string]string{"tampered": "true"}).(v1.Image)
	lab.Check(c.t, crane.Push(changed, reference))
	return func() {
		tag := reference[strings.LastIndex(reference, ":")+1:]
		lab.Check(c.t, crane.Tag(reference+"@"+original, tag))
	}
}
