package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type builder struct {
	version, windowsBase string
	// scratch holds the layers until the images have been written.
	scratch string
}

type image struct {
	v1.Image
	platform v1.Platform
}

func (b builder) buildAll(programs []string) ([]image, error) {
	var images []image
	for _, program := range programs {
		built, err := b.build(program)
		if err != nil {
			return nil, fmt.Errorf("building the image of %s: %w", program, err)
		}
		images = append(images, built)
	}
	return images, nil
}

// build takes the platform and the time from the program, so that the same program always gives the same digest.
func (b builder) build(program string) (image, error) {
	settings, err := buildSettings(program)
	if err != nil {
		return image{}, err
	}
	platform := v1.Platform{OS: settings["GOOS"], Architecture: settings["GOARCH"]}
	base, config, err := b.base(platform)
	if err != nil {
		return image{}, err
	}
	config.Cmd = []string{"run"}
	config.Labels = map[string]string{
		"org.opencontainers.image.title":       "lastcall",
		"org.opencontainers.image.description": "Gets work off a Kubernetes node before the cloud takes the machine away",
		"org.opencontainers.image.licenses":    "Apache-2.0",
		"org.opencontainers.image.version":     b.version,
		"org.opencontainers.image.revision":    settings["vcs.revision"],
	}
	layer := filepath.Join(b.scratch, platform.OS+"_"+platform.Architecture+".tar.gz")
	if err := writeLayer(layer, program); err != nil {
		return image{}, err
	}
	built, err := crane.Append(base, layer)
	if err != nil {
		return image{}, err
	}
	file, err := built.ConfigFile()
	if err != nil {
		return image{}, err
	}
	file.OS, file.Architecture, file.Config = platform.OS, platform.Architecture, config
	// A build outside a git checkout has no time.
	file.Created.Time, _ = time.Parse(time.RFC3339, settings["vcs.time"])
	built, err = mutate.ConfigFile(built, file)
	return image{built, platform}, err
}

func buildSettings(program string) (map[string]string, error) {
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	return settings, nil
}

// base returns the image to which a platform's program is added, and how it is run there.
func (b builder) base(platform v1.Platform) (v1.Image, v1.Config, error) {
	switch {
	case platform.OS == "linux":
		// CA roots and time zones are inside the program.
		scratch := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
		return scratch, v1.Config{
			Entrypoint:   []string{"/lastcall"},
			User:         "65532:65532",
			ExposedPorts: map[string]struct{}{"9746/tcp": {}},
			// For `kubectl exec POD -- lastcall doctor`.
			Env: []string{"PATH=/"},
		}, nil
	case platform.OS == "windows" && b.windowsBase != "":
		// A HostProcess container runs on the node's own Windows, so one base suits every version.
		base, err := crane.Pull(b.windowsBase, crane.WithPlatform(&platform))
		if err != nil {
			return nil, v1.Config{}, fmt.Errorf("pulling its base: %w", err)
		}
		file, err := base.ConfigFile()
		if err != nil {
			return nil, v1.Config{}, fmt.Errorf("pulling its base: %w", err)
		}
		if file.OS != platform.OS {
			return nil, v1.Config{}, fmt.Errorf("its base, %s, is not for Windows", b.windowsBase)
		}
		file.Config.Entrypoint = []string{"lastcall.exe"}
		return base, file.Config, nil
	}
	return nil, v1.Config{}, fmt.Errorf("the image is for Linux only; take %s out of PLATFORMS", platform)
}

// writeLayer writes a layer that has the program at its root.
func writeLayer(path, program string) error {
	content, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	var layer bytes.Buffer
	compressed := gzip.NewWriter(&layer)
	archive := tar.NewWriter(compressed)
	if err := archive.WriteHeader(&tar.Header{Name: filepath.Base(program), Mode: 0o555, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err = archive.Write(content)
	if err := errors.Join(err, archive.Close(), compressed.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, layer.Bytes(), 0o600)
}
