package copycmd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCopyCanBeRepeatedAndLeavesNothingElse(t *testing.T) {
	source, volume := filepath.Join(t.TempDir(), "plugin"), t.TempDir()
	destination := filepath.Join(volume, "plugin")
	run := func() error { return Command().RunE(nil, []string{source, destination}) }
	if err := run(); err == nil || !strings.Contains(err.Error(), source) {
		t.Errorf("copying a missing program: got %v, want an error that names it", err)
	}
	for _, content := range []string{"first", "second"} {
		if err := os.WriteFile(source, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := run(); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(destination); string(got) != content {
			t.Errorf("the copy has %q (%v), want %q", got, err, content)
		}
	}
	if info, err := os.Stat(destination); err != nil || info.Mode().Perm() != 0o555 {
		t.Errorf("the copy is not a read-only program: %v, %v", info, err)
	}
	if entries, _ := os.ReadDir(volume); len(entries) != 1 {
		t.Errorf("the volume has %v", entries)
	}
}
