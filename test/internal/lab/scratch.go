package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const scratchPattern = "lastcall-lab-*"

// scratch is a temporary folder, in memory where the system offers that.
type scratch struct {
	dir  string
	lock *os.File
}

func newScratch() (*scratch, error) {
	parent := scratchParent()
	sweepScratch(parent)
	dir, err := os.MkdirTemp(parent, scratchPattern)
	if err != nil {
		return nil, fmt.Errorf("making a temporary folder: %w", err)
	}
	lock, err := lockFile(filepath.Join(dir, "lock"), true)
	if err != nil {
		return nil, err
	}
	return &scratch{dir: dir, lock: lock}, nil
}

// scratchParent passes over the 64 MB /dev/shm of a default container, which etcd would fill.
func scratchParent() string {
	const shm, needed = "/dev/shm", 2 << 30
	var fs syscall.Statfs_t
	if syscall.Statfs(shm, &fs) == nil && fs.Bavail*uint64(fs.Bsize) > needed {
		return shm
	}
	return os.TempDir()
}

// sweepScratch removes the folders of lab processes that crashed, known by a lock that nobody holds.
func sweepScratch(parent string) {
	locks, _ := filepath.Glob(filepath.Join(parent, scratchPattern, "lock"))
	for _, path := range locks {
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if lock, err := lockFile(path, false); err == nil {
			(&scratch{dir: filepath.Dir(path), lock: lock}).remove()
		}
	}
}

func (s *scratch) path(name string) string { return filepath.Join(s.dir, name) }

func (s *scratch) write(name string, data []byte) error {
	return os.WriteFile(s.path(name), data, 0o600)
}

func (s *scratch) remove() {
	_ = os.RemoveAll(s.dir)
	_ = s.lock.Close()
}

// lockFile takes a lock that lasts until the file is closed or the process ends.
func lockFile(path string, wait bool) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	how := syscall.LOCK_EX
	if !wait {
		how |= syscall.LOCK_NB
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return f, nil
}
