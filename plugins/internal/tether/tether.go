// Package tether runs a program so that neither it nor its children outlive
// it being stopped or, on Linux, this process being killed.
package tether

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// Start starts the command in a process group of its own. When the command has
// exited and what is left of its group has been killed, the channel gives the result of its Wait.
func Start(cmd *exec.Cmd) (<-chan error, error) {
	isolate(cmd)
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		// Linux sends the parent-death signal when the starting thread ends, so that thread must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			started <- err
			return
		}
		untie := tie(cmd.Process)
		started <- nil
		err := cmd.Wait()
		signalGroup(cmd.Process, syscall.SIGKILL)
		untie()
		exited <- err
	}()
	return exited, <-started
}

// Terminate asks a started command's group to exit.
func Terminate(p *os.Process) { signalGroup(p, syscall.SIGTERM) }

// Kill ends a started command's group at once.
func Kill(p *os.Process) {
	signalGroup(p, syscall.SIGKILL)
	_ = p.Kill() // in case it has left its group
}
