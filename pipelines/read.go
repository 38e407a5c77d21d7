package pipelines

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lastcall-dev/lastcall/internal/yamltree"
)

// Checksum tells whether the files at these paths have changed. It covers their text, and neither their names nor what they refer to.
func Checksum(paths []string) string { return checksumOf(newLoader(Options{}).read(paths)) }

// ReadFiles returns the files that [Load] would read, for [Parse].
func ReadFiles(paths []string) ([]File, error) {
	l := newLoader(Options{})
	files := l.read(paths)
	return files, l.diagnostics().Err()
}

func checksumOf(files []File) string {
	sum := sha256.New()
	for _, file := range files {
		fmt.Fprintf(sum, "%d\n%s", len(file.Data), file.Data)
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// read returns each file once, however many of the paths lead to it.
func (l *loader) read(paths []string) []File {
	var files []File
	var seen []fs.FileInfo
	for _, path := range paths {
		names, err := filesAt(path)
		if err != nil {
			l.unreadable(path, err)
		}
		for _, name := range names {
			if info, err := os.Stat(name); err == nil {
				if slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
					continue
				}
				seen = append(seen, info)
			}
			if data, err := yamltree.ReadFile(name); err != nil {
				l.unreadable(name, err)
			} else {
				files = append(files, File{Name: name, Data: data})
			}
		}
	}
	return files
}

func (l *loader) unreadable(name string, err error) {
	l.errorf(position{File: name}, "cannot read the configuration: %v", withoutPath(err))
	l.incomplete = true
}

// filesAt lists a folder's configuration files. Leaving out hidden names and
// following links makes a mounted ConfigMap an ordinary folder.
func filesAt(path string) ([]string, error) {
	if !isFolder(path) {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		if name := filepath.Join(path, e.Name()); isConfigName(e.Name()) && !isFolder(name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("the folder has no .yaml or .yml file")
	}
	return names, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isConfigName(name string) bool {
	name = strings.ToLower(name)
	extension := filepath.Ext(name)
	stem := strings.TrimSuffix(name, extension)
	return (extension == ".yaml" || extension == ".yml") &&
		!strings.HasPrefix(name, ".") && !strings.HasSuffix(stem, "_test") && !strings.HasSuffix(stem, ".test")
}

// withoutPath is for messages that name the file themselves.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

type (
	node     = yamltree.Node
	entry    = yamltree.Entry
	position = yamltree.Position
)

// parse returns the documents of a file that hold something.
func (l *loader) parse(file File) []*node {
	if len(file.Data) > yamltree.LargestFile {
		l.unreadable(file.Name, yamltree.ErrTooLarge)
		return nil
	}
	documents, faults, whole := yamltree.Parse(file.Name, file.Data)
	for _, fault := range faults {
		l.errorf(fault.At, "%s", fault.Message)
	}
	if !whole {
		l.incomplete = true
	} else if len(documents) == 0 {
		l.empty = append(l.empty, position{File: file.Name, Line: 1, Column: 1})
	}
	return documents
}
