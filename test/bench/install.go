package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// install copies the handlers' binaries into a folder.
func (b *bench) install(dir string) error {
	built, err := lab.Binary()
	if err != nil {
		return err
	}
	b.binary = filepath.Join(dir, lastcall)
	if err := unpack(built, b.binary); err != nil {
		return fmt.Errorf("copying lastcall: %w", err)
	}
	peer := os.Getenv("PEER_BIN")
	if peer == "" {
		log.Print("PEER_BIN is not set, so aws-node-termination-handler is left out")
		return nil
	}
	b.peer = filepath.Join(dir, peerDefaults)
	if err := unpack(peer, b.peer); err != nil {
		return fmt.Errorf("copying PEER_BIN: %w", err)
	}
	return nil
}

// unpack writes a program in small pieces, as unpacking an image does. How a file
// was written decides the size of its pages in the kernel's cache, and so how
// much of it counts as resident: several MiB more if it comes straight from the linker.
func unpack(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o700)
	if err != nil {
		return err
	}
	// The wrappers hide the files, which io.Copy would hand to the kernel whole.
	_, err = io.Copy(struct{ io.Writer }{target}, struct{ io.Reader }{source})
	return errors.Join(err, target.Close())
}
