package lab

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has consumed.
type Usage struct {
	// RSS and PeakRSS are resident memory in bytes.
	RSS, PeakRSS int64
	// Anonymous is the part of RSS that no file backs: heap and stacks, but not code.
	Anonymous int64
	// CPU is user and system time since the start, in steps of 10 ms.
	CPU time.Duration
}

// Usage reads the process's figures from /proc, so it needs Linux.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return Usage{}, fmt.Errorf("finding %s in /proc: %w", p.name, err)
	}
	status, err := proc.NewStatus()
	if err != nil {
		return Usage{}, fmt.Errorf("reading the memory of %s: %w", p.name, err)
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, fmt.Errorf("reading the CPU time of %s: %w", p.name, err)
	}
	return Usage{
		RSS:       int64(status.VmRSS),
		PeakRSS:   int64(status.VmHWM),
		Anonymous: int64(status.RssAnon),
		CPU:       time.Duration(stat.CPUTime() * float64(time.Second)),
	}, nil
}
