// Package yamltree reads YAML files, as any editor may have saved them, into trees that know their positions.
package yamltree

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// LargestFile is the most bytes that a file may have.
const LargestFile = 1 << 20

// ErrTooLarge is the error for a file over [LargestFile].
var ErrTooLarge = errors.New("it is larger than 1 MiB")

// faultError is a mistake at a place in a file.
type faultError struct {
	At      Position
	Message string
}

func (f faultError) Error() string { return f.At.String() + ": error: " + f.Message }

// Faults collects the mistakes in a file.
type Faults []faultError

// Add notes a mistake.
func (fs *Faults) Add(at Position, format string, args ...any) {
	*fs = append(*fs, faultError{at, fmt.Sprintf(format, args...)})
}

// Err joins the faults, one a line. Each is there once, however many aliases lead to it.
func (fs *Faults) Err() error {
	var all []error
	seen := map[faultError]bool{}
	for _, f := range *fs {
		if !seen[f] {
			seen[f] = true
			all = append(all, f)
		}
	}
	return errors.Join(all...)
}

// Parse returns the documents of a file that hold something, and its faults.
// It is not whole if a fault kept the documents from being read.
func Parse(name string, data []byte) (documents []*Node, faults Faults, whole bool) {
	text := PlainText(data)
	r := resolver{file: name, lines: strings.Split(text, "\n"), budget: largestTree}
	if !r.checkCharacters(name, r.lines) {
		return nil, r.faults, false
	}
	parsed, err := yamlDocuments(text)
	if err != nil {
		r.syntaxError(name, r.lines, err)
		return nil, r.faults, false
	}
	for _, document := range parsed {
		if n := r.resolve(document, 0); n.Kind != Null {
			documents = append(documents, n)
		}
	}
	if r.budget < 0 {
		return nil, r.faults, false
	}
	return documents, r.faults, true
}

func (r *resolver) errorf(at Position, format string, args ...any) { r.faults.Add(at, format, args...) }

// Read reads up to [LargestFile] bytes, and fails if there are more.
func Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, LargestFile+1))
	if err == nil && len(data) > LargestFile {
		err = ErrTooLarge
	}
	return data, err
}

// ReadFile is [Read] for a file.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	data, err := Read(file)
	return data, errors.Join(err, file.Close())
}
