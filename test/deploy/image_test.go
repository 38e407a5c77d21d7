package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestImageIsBuiltByAProgramThatCanBuildIt(t *testing.T) {
	t.Parallel()
	const works, noBuildx, noEngine = "true", `[ "$1" != buildx ]`, `[ "$1" != info ]`
	for name, c := range map[string]struct {
		docker, buildah, asked string
		want, complaint        string
	}{
		"both work":             {docker: works, buildah: works, want: "docker"},
		"no docker":             {buildah: works, want: "buildah"},
		"docker without buildx": {docker: noBuildx, buildah: works, want: "buildah"},
		"docker with no engine": {docker: noEngine, buildah: works, want: "buildah"},
		"one is asked for":      {docker: works, buildah: works, asked: "buildah --root /x", want: "buildah --root /x"},
		"that one cannot":       {docker: noEngine, buildah: works, asked: "docker", complaint: "docker cannot reach its engine"},
		"neither can":           {docker: noBuildx, complaint: "docker has no buildx plugin\n  buildah is not on PATH"},
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			for program, script := range map[string]string{"docker": c.docker, "buildah": c.buildah} {
				if script != "" {
					lab.Check(t, os.Chmod(write(t, filepath.Join(path, program), "#!/bin/sh\n"+script), 0o755))
				}
			}
			p, ok := attempt(t, lab.Command{Program: "bash", Args: []string{shipped("image/builder.sh")}, Env: []string{"PATH=" + path, "BUILDER=" + c.asked}})
			if ok != (c.complaint == "") || strings.TrimSpace(p.Stdout()) != c.want || !strings.Contains(p.Logs(), c.complaint) {
				t.Errorf("succeeded: %v, and printed:\n%s", ok, p.Logs())
			}
		})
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
