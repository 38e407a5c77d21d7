package deploy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestAPICheckThatCannotRunFailsOnlyInCI(t *testing.T) {
	t.Parallel()
	// Like a shallow clone, this copy lacks the released commit.
	hack := filepath.Join(t.TempDir(), "hack")
	lab.Check(t, os.CopyFS(hack, os.DirFS(filepath.Join(lab.Root(), "hack"))))
	for ci, passes := range map[string]bool{"true": false, "": true} {
		p, ok := attempt(t, lab.Command{Program: filepath.Join(hack, "check-api.sh"), Env: []string{"CI=" + ci, "PATH=" + os.Getenv("PATH")}})
		if ok != passes || !strings.Contains(p.Logs(), "the API is not checked") {
			t.Errorf("with CI=%s it passes: %t, and says:\n%s", ci, ok, p.Logs())
		}
	}
}
