//go:build linux

package nodelab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// The images that every node has. Each holds one static program, named after it.
const (
	registry      = "lab.test/"
	tag           = "1"
	WorkloadImage = registry + "workload:" + tag
	// PeerImage is there if PEER_BIN names a static build of aws-node-termination-handler.
	PeerImage = registry + "peer:" + tag
)

// buildImages builds lastcall as a release is built, unless LASTCALL_BIN names a static build.
func buildImages(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	programs := map[string]string{"lastcall": os.Getenv("LASTCALL_BIN"), "peer": os.Getenv("PEER_BIN")}
	for name, pkg := range map[string]string{"lastcall": "./cmd/lastcall", "workload": "./test/internal/nodelab/workload"} {
		if programs[name] != "" {
			continue
		}
		programs[name] = filepath.Join(lab.Root(), ".tools", "build", "static", name)
		build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", programs[name], pkg)
		build.Dir, build.Env = lab.Root(), append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", pkg, err, output)
		}
	}
	for name, program := range programs {
		if program == "" {
			continue
		}
		if err := writeImage(filepath.Join(dir, name+".tar"), name, program); err != nil {
			return fmt.Errorf("making the image of %s: %w", name, err)
		}
	}
	return nil
}

// writeImage writes an archive in the form of `docker save`.
func writeImage(path, name, program string) error {
	binary, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	layer, err := archive(map[string][]byte{name: binary})
	if err != nil {
		return err
	}
	image, err := archive(map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, registry+name+":"+tag),
		"config.json": fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "config": {"Env": ["PATH=/"], "Entrypoint": [%q]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, "/"+name, sha256.Sum256(layer)),
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, image, 0o644)
}

func archive(files map[string][]byte) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
