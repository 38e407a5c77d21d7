//go:build unix && !linux

package tether

import (
	"os"
	"os/exec"
	"syscall"
)

func isolate(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

// tie does nothing here: this system cannot kill a child for us.
func tie(*os.Process) (untie func()) { return func() {} }

func signalGroup(p *os.Process, signal syscall.Signal) { _ = syscall.Kill(-p.Pid, signal) }
