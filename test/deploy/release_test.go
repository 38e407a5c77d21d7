package deploy_test

import (
	"archive/tar"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
	"github.com/lastcall-dev/lastcall/test/internal/release"
)

// smallCheckout has a tiny program in lastcall's place, which takes minutes to compile for each platform.
// test/nodes releases the real one.
func smallCheckout(t *testing.T, registry http.Handler) *release.Checkout {
	t.Helper()
	c := release.NewCheckout(t, strings.TrimPrefix(serve(t, registry), "http://")+"/team")
	lab.Check(t, os.RemoveAll(filepath.Join(c.Dir, "cmd", "lastcall")))
	write(t, filepath.Join(c.Dir, "cmd", "lastcall", "main.go"), "package main\n\nvar version string\n\nfunc main() { println(version) }\n")
	return c
}

// privateRegistry asks for a password while it is locked.
type privateRegistry struct {
	next   http.Handler
	locked atomic.Bool
}

func (p *privateRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); p.locked.Load() && password != "lab-password" {
		w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	p.next.ServeHTTP(w, r)
}

// logIn stores the password as `docker login` does.
func logIn(t *testing.T, c *release.Checkout) {
	host, _, _ := strings.Cut(c.Registry, "/")
	login := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("lab:lab-password")))
	c.Env = append(c.Env, "DOCKER_CONFIG="+filepath.Dir(write(t, filepath.Join(t.TempDir(), "config.json"), login)))
}

type imageFile struct {
	text string
	mode fs.FileMode
}

func filesOf(t *testing.T, image v1.Image) map[string]imageFile {
	t.Helper()
	flattened := mutate.Extract(image)
	defer flattened.Close()
	files := map[string]imageFile{}
	for archive := tar.NewReader(flattened); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		lab.Check(t, err)
		content, err := io.ReadAll(archive)
		lab.Check(t, err)
		files[header.Name] = imageFile{string(content), header.FileInfo().Mode()}
	}
}

func pull(t *testing.T, reference, system, architecture string) v1.Image {
	t.Helper()
	image, err := crane.Pull(reference, crane.WithPlatform(&v1.Platform{OS: system, Architecture: architecture}))
	lab.Check(t, err)
	return image
}

func wantRefusal(t *testing.T, c *release.Checkout, complaint string, args ...string) {
	t.Helper()
	if output, ok := c.Try("make", args...); ok || !strings.Contains(output, complaint) {
		t.Errorf("make %q succeeded: %t; want it to fail with %q:\n%s", args, ok, complaint, output)
	}
}

func TestReleasePublishesASignedVersionOnce(t *testing.T) {
	t.Parallel()
	registry := &privateRegistry{next: release.NewRegistry()}
	c := smallCheckout(t, registry)
	logIn(t, c)
	// This gh lists its arguments.
	bin := t.TempDir()
	lab.Check(t, os.Chmod(write(t, filepath.Join(bin, "gh"), `#!/bin/sh
printf '%s\n' "$@" >dist/gh`), 0o755))
	c.Env = append(c.Env, "GH_REPO=team/lastcall", "PATH="+strings.TrimSpace(c.Run("sh", "-c", `echo "$0:$PATH"`, bin)))
	registry.locked.Store(true)
	c.Release(version)
	registry.locked.Store(false)
	c.Verify(version)

	var want []string
	for _, platform := range []string{"darwin_amd64.tar.gz", "darwin_arm64.tar.gz", "linux_amd64.tar.gz", "linux_arm64.tar.gz", "windows_amd64.zip"} {
		archive := "dist/lastcall_" + version + "_" + platform
		want = append(want, archive, archive+".sbom.json")
		var sbom struct{ Packages []struct{ Name string } }
		lab.Check(t, json.Unmarshal([]byte(c.Read(archive+".sbom.json")), &sbom))
		if !slices.Contains(sbom.Packages, struct{ Name string }{"github.com/lastcall-dev/lastcall"}) {
			t.Errorf("the SBOM of %s lists %v", archive, sbom.Packages)
		}
	}
	_, uploaded, _ := strings.Cut(c.Read("dist/gh"), "dist/checksums.txt\ndist/checksums.txt.sigstore.json\n")
	if diff := cmp.Diff(want, strings.Fields(uploaded)); diff != "" {
		t.Errorf("the GitHub release's files (-want +got):\n%s", diff)
	}
	for _, architecture := range []string{"amd64", "arm64"} {
		name := "lastcall_" + version + "_linux_" + architecture
		archived := c.Run("tar", "-xzOf", "dist/"+name+".tar.gz", name+"/lastcall")
		files := filesOf(t, pull(t, c.Image(version), "linux", architecture))
		if len(files) != 1 || files["lastcall"].text != archived {
			t.Errorf("the image for %s has %v, and should have only its archive's program", architecture, slices.Sorted(maps.Keys(files)))
		}
	}

	image := c.Digest(c.Image(version))
	other := "sha256:" + strings.Repeat("0", 64)
	template := []string{"template", "lastcall", "oci://" + c.Chart(version), "--plain-http", "--kube-version=1.34.0", "--output-dir=dist/rendered", "--set"}
	for values, want := range map[string]string{
		"preset=aws":                     c.Image(version) + "@" + image,
		"image.tag=mine":                 c.Image("mine"),
		"image.repository=mine/lastcall": "mine/lastcall:" + version,
		"image.repository=mine/lastcall,image.digest=" + other: "mine/lastcall:" + version + "@" + other,
	} {
		c.Run("helm", append(template, values)...)
		for _, role := range []string{"agent", "controller"} {
			rendered := decode(t, c.Read("dist/rendered/lastcall/templates/"+role+".yaml"))
			if got := rendered.pod(t, role).Spec.Containers[0].Image; got != want {
				t.Errorf("with %s the %s runs %s, want %s", values, role, got, want)
			}
		}
	}
	if output, ok := c.Try("helm", append(template, "agent.windows.enabled=true")...); ok || !strings.Contains(output, "a release has no Windows image") {
		t.Errorf("a Windows agent with no image was rendered: %t\n%s", ok, output)
	}

	c.Commit(version, version)
	c.Run("git", "tag", "--force", "v"+version)
	wantRefusal(t, c, c.Chart(version)+" exists", c.ReleaseArgs()...)
	lab.Check(t, crane.Delete(c.Chart(version)))
	wantRefusal(t, c, c.Image(version)+" exists", c.ReleaseArgs()...)
	if got := c.Digest(c.Image(version)); got != image {
		t.Errorf("the image was %s, and is now %s", image, got)
	}
}

func TestRefusedReleasePublishesNothing(t *testing.T) {
	t.Parallel()
	registry := release.NewRegistry()
	var forbidden atomic.Bool
	c := smallCheckout(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			t.Errorf("the registry got %s %s", r.Method, r.URL)
		}
		if forbidden.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	refused := func(complaint string, settings ...string) {
		t.Helper()
		wantRefusal(t, c, complaint, c.ReleaseArgs(settings...)...)
	}

	c.Commit("1.0.0", "1.1.0")
	c.Run("git", "tag", "v1.1.0")
	refused("has the version 1.0.0")
	refused("has the appVersion 1.1.0", "VERSION=1.0.0")

	c.Commit("2.0.0", "2.0.0")
	refused("needs the tag v2.0.0. It has: none")
	c.Run("git", "tag", "v2.1.0")
	refused("needs the tag v2.0.0. It has: v2.1.0")
	refused("the release is 2.1.0, but", "VERSION=2.1.0")

	c.Run("git", "tag", "v2.0.0")
	refused("set REGISTRY", "REGISTRY=")
	refused("set KEY", "KEY=")
	refused("missing.key", "KEY=missing.key", "PLATFORMS=linux/amd64")
	forbidden.Store(true)
	refused("did not say whether 2.0.0 is published")
	forbidden.Store(false)
	c.Write("cmd/lastcall/more.go", "package main\n")
	refused("cmd/lastcall/more.go")
}

func TestImagesArePushedWithDockersLogin(t *testing.T) {
	t.Parallel()
	registry := &privateRegistry{next: release.NewRegistry()}
	c := smallCheckout(t, registry)
	c.Commit(version, version)
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "windows", Architecture: "amd64"})
	lab.Check(t, err)
	lab.Check(t, crane.Push(base, c.Registry+"/base"))

	registry.locked.Store(true)
	push := []string{"IMAGE=" + c.Registry + "/lastcall", "PUSH=true"}
	wantRefusal(t, c, "401 Unauthorized", append(push, "image")...)
	logIn(t, c)
	c.Run("make", append(push, "image")...)
	c.Run("make", append(push, "image-windows", "WINDOWS_BASE="+c.Registry+"/base")...)
	wantRefusal(t, c, "Set IMAGE=", "image", "PUSH=true")
	wantRefusal(t, c, "take darwin/arm64 out of PLATFORMS", "image", "PLATFORMS=darwin/arm64")
	registry.locked.Store(false)

	for _, want := range []struct{ tag, system, architecture, file, built string }{
		{version, "linux", "amd64", "lastcall", "lastcall"},
		{version, "linux", "arm64", "lastcall", "lastcall"},
		{version + "-windows", "windows", "amd64", "Files/lastcall.exe", "lastcall.exe"},
	} {
		files := filesOf(t, pull(t, c.Image(want.tag), want.system, want.architecture))
		if files[want.file].text != c.Read(filepath.Join("dist", "build", want.system, want.architecture, want.built)) {
			t.Errorf("%+v: the image has %v, but not that program", want, slices.Sorted(maps.Keys(files)))
		}
	}
}
