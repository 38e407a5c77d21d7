package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// MissingError says that a program is not installed.
type MissingError struct{ Program string }

func (e *MissingError) Error() string {
	return e.Program + " is not in KUBEBUILDER_ASSETS, PATH or .tools/bin; 'make tools' installs it, or says how to"
}

// Root returns the top of the checkout, or "" when run outside one.
var Root = sync.OnceValue(func() string {
	dir, err := os.Getwd()
	if err != nil {
		return ""
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "tools.sh")); err == nil {
			return dir
		}
	}
	return ""
})

// Find returns the path of a program, or a [*MissingError].
func Find(program string) (string, error) {
	var candidates []string
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		candidates = append(candidates, filepath.Join(assets, program))
	}
	candidates = append(candidates, program)
	if Root() != "" {
		candidates = append(candidates, filepath.Join(Root(), ".tools", "bin", program))
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", &MissingError{Program: program}
}

// Program returns the path of a program, and skips the test as [Check] does if there is none.
func Program(tb testing.TB, program string) string {
	tb.Helper()
	path, err := Find(program)
	Check(tb, err)
	return path
}

// Check ends the test on an error. A missing program is a skip, which is noted
// in the file that LASTCALL_SKIP_LOG names; with CI=true it too is a failure.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err == nil {
		return
	}
	missing, ok := errors.AsType[*MissingError](err)
	if !ok || os.Getenv("CI") == "true" {
		tb.Fatal(err)
		return
	}
	if path := os.Getenv("LASTCALL_SKIP_LOG"); path != "" {
		if err := appendLine(path, missing.Program+" "+tb.Name()); err != nil {
			tb.Fatalf("noting a skipped test: %v", err)
		}
	}
	tb.Skipf("SKIPPED: %v", err)
}

func appendLine(path, line string) error {
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, line)
	return errors.Join(err, f.Close())
}

// Binary returns the lastcall binary: LASTCALL_BIN, or one built from the
// checkout on the first call.
var Binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("LASTCALL_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return Build(context.Background(), "./cmd/lastcall")
})

// Build compiles a main package of the checkout, such as "./cmd/lastcall", and
// returns the program's path. It is kept in .tools, so that an unchanged
// program is not linked again.
func Build(ctx context.Context, pkg string) (string, error) {
	if Root() == "" {
		return "", fmt.Errorf("building %s: the working directory is not in a lastcall checkout", pkg)
	}
	out := filepath.Join(Root(), ".tools", "build", pkg, filepath.Base(pkg))
	if err := os.MkdirAll(filepath.Dir(out), 0o755); err != nil {
		return "", fmt.Errorf("building %s: %w", pkg, err)
	}
	lock, err := lockFile(out+".lock", true)
	if err != nil {
		return "", fmt.Errorf("building %s: %w", pkg, err)
	}
	defer lock.Close()
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", out, pkg)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return out, nil
}
