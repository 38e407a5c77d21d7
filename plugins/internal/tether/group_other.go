//go:build !unix

package tether

import (
	"os"
	"os/exec"
	"syscall"
)

func isolate(*exec.Cmd) {}

// tie does nothing here: this system cannot kill a child for us.
func tie(*os.Process) (untie func()) { return func() {} }

func signalGroup(p *os.Process, _ syscall.Signal) { _ = p.Kill() }
