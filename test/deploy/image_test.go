package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestImageRunsVersionAndValidate(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the image is for Linux")
	}
	archive := filepath.Join(makeHere(t, "image"), fmt.Sprintf("lastcall_%s_linux_%s_image.tar", version, runtime.GOARCH))
	image, err := crane.LoadTag(archive, "lastcall:"+version)
	lab.Check(t, err)
	file, err := image.ConfigFile()
	lab.Check(t, err)
	config := file.Config
	if config.User != "65532:65532" || !slices.Equal(config.Cmd, []string{"run"}) || !slices.Equal(config.Env, []string{"PATH=/"}) {
		t.Errorf("the image runs as %+v", config)
	}

	root := t.TempDir()
	lab.Check(t, os.Chmod(root, 0o755))
	for path, content := range filesOf(t, image) {
		lab.Check(t, os.Chmod(write(t, filepath.Join(root, path), content.text), content.mode))
	}
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), filepath.Join(root, config.Entrypoint[0]), args...)
		cmd.Dir, cmd.Env = root, config.Env
		// Only root can hide this machine's files from it.
		if os.Geteuid() == 0 {
			cmd.Path, cmd.Dir = config.Entrypoint[0], "/"
			cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: 65532, Gid: 65532}}
		}
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("lastcall %q: %v\n%s", args, err, output)
		}
		return string(output)
	}
	if got := run("version"); !strings.Contains(got, version) {
		t.Errorf("version printed %q", got)
	}
	// The time zone shows that the image needs no zoneinfo files.
	write(t, filepath.Join(root, "lastcall.yaml"), "sources: {nodeAge: {nodeSelector: a=b, timeZone: Europe/Berlin, allowedHours: ['Mon-Sun 09:00-17:00']}}")
	if got := run("validate", "lastcall.yaml"); !strings.Contains(got, "valid: controller") {
		t.Errorf("validate printed %q", got)
	}
}

func TestScaffoldStartsFromTheImageThatMakeBuilds(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	succeed(t, lab.Command{Program: binary(t), Args: []string{"plugin", "new", "kafka", "--sdk", lab.Root()}, Dir: dir})
	tag := regexp.MustCompile(`(?m)^appVersion: "(.+)"`).FindStringSubmatch(read(t, shipped("chart/Chart.yaml")))[1]
	if want := "ARG LASTCALL_IMAGE=lastcall:" + tag + "\n"; !strings.Contains(read(t, filepath.Join(dir, "kafka", "Dockerfile")), want) {
		t.Errorf("the scaffold's Dockerfile lacks %q", want)
	}
}
