// Command image builds lastcall's container image with no container engine. `make image` and `make release` run it.
// It logs in to a registry with what `docker login` or `podman login` has stored.
package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/spf13/cobra"
)

func main() {
	var b builder
	var output string
	build := &cobra.Command{
		Use:   "build REPOSITORY:TAG PROGRAM...",
		Short: "Push an image with one program for each platform, and print its digest",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			tag, err := name.NewTag(args[0])
			if err != nil {
				return fmt.Errorf("%s is not the name of an image: %w", args[0], err)
			}
			if b.scratch, err = os.MkdirTemp("", "lastcall-image-"); err != nil {
				return err
			}
			defer os.RemoveAll(b.scratch)
			images, err := b.buildAll(args[1:])
			if err != nil {
				return err
			}
			if output != "" {
				return save(tag, images, filepath.Join(output, "lastcall_"+b.version))
			}
			return push(tag, images)
		},
	}
	build.Flags().StringVar(&b.version, "version", "", "the programs' version")
	build.Flags().StringVar(&b.windowsBase, "windows-base", "", "the image to which a Windows program is added")
	build.Flags().StringVar(&output, "output", "", "write an archive for each platform to this folder, and push nothing")

	root := &cobra.Command{Use: "image", SilenceUsage: true}
	root.AddCommand(build, &cobra.Command{
		Use:   "digest REPOSITORY:TAG",
		Short: "Print a tag's digest, or nothing if the registry says that it has no such tag",
		Args:  cobra.ExactArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return printDigest(args[0]) },
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}

// save writes archives in the form of `docker save`, which holds one platform for a tag.
func save(tag name.Tag, images []image, prefix string) error {
	for _, image := range images {
		path := fmt.Sprintf("%s_%s_%s_image.tar", prefix, image.platform.OS, image.platform.Architecture)
		if err := tarball.WriteToFile(path, tag, image.Image); err != nil {
			return fmt.Errorf("writing %s: %w", path, err)
		}
		fmt.Printf("Wrote %s. Load it with: docker load --input %s\n", tag, path)
	}
	return nil
}

func push(tag name.Tag, images []image) error {
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image.Image, Descriptor: v1.Descriptor{Platform: &image.platform}})
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "Pushing", tag)
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s, with any login that docker or podman has stored for %s: %w", tag, tag.RegistryStr(), err)
	}
	fmt.Println(digest)
	return nil
}

func printDigest(reference string) error {
	found, err := crane.Get(reference)
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		return nil
	}
	if err != nil {
		return fmt.Errorf("asking the registry for %s: %w", reference, err)
	}
	fmt.Println(found.Digest)
	return nil
}
