// Package e2e_test runs the built binary against a real control plane.
package e2e_test

import (
	"testing"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
