//go:build linux

package nodelab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

// nodeControllers are the controllers of cgroup v2 that a kubelet and runc need.
var nodeControllers = []string{"cpu", "cpuset", "memory", "pids"}

// minInotifyInstances is for cgroup v2, where containerd takes one for each container. The kernel's default is 128.
const minInotifyInstances = 1024

func onCgroupV1() bool {
	_, err := os.Stat(filepath.Join(cgroupRoot, "memory", "tasks"))
	return err == nil
}

// checkCgroups names what nodes on cgroup v2 lack. The lab does not see to it, as that would change the machine.
func checkCgroups() error {
	if onCgroupV1() {
		return nil
	}
	own, err := ownCgroup()
	if err != nil {
		return err
	}
	var errs []error
	if missing := without(nodeControllers, own.read("cgroup.controllers")); len(missing) > 0 {
		errs = append(errs, fmt.Errorf("the nodes stay inside %s, which lacks the controllers %v; run the command under 'systemd-run --scope -p Delegate=yes'", own, missing))
	}
	limit, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_instances")
	if instances, err := strconv.Atoi(strings.TrimSpace(string(limit))); err == nil && instances < minInotifyInstances {
		errs = append(errs, fmt.Errorf("each container takes an inotify instance, and there are only %d; run 'sysctl fs.inotify.max_user_instances=%d'", instances, minInotifyInstances))
	}
	return errors.Join(errs...)
}

// prepareCgroups lets node.sh make cgroups under the caller's, with names that begin with the lab's.
// Call undo even after an error: it removes them, and leaves the caller's cgroup as it was.
func prepareCgroups(labName string) (undo func() error, err error) {
	removeNodes := func() error { return removeCgroups(labName + "-") }
	if onCgroupV1() {
		return removeNodes, nil
	}
	own, err := ownCgroup()
	if err != nil {
		return removeNodes, err
	}
	added := without(nodeControllers, own.read("cgroup.subtree_control"))
	// node.sh knows this suffix.
	leaf := cgroup(filepath.Join(string(own), labName+".caller"))
	undo = func() error { return errors.Join(removeNodes(), own.disable(added, leaf)) }
	return undo, own.enable(added, leaf)
}

func without(all, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(unwanted, s) })
}

// cgroup is a folder of cgroup v2.
type cgroup string

func ownCgroup() (cgroup, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(memberships)) {
		if path, ok := strings.CutPrefix(strings.TrimSpace(line), "0::"); ok {
			return cgroup(filepath.Join(cgroupRoot, path)), nil
		}
	}
	return "", errors.New("neither cgroup v2 nor the memory controller of v1 is mounted at " + cgroupRoot)
}

// enable gives controllers to the cgroup's children. Only the root may do so while it has processes,
// so those of any other cgroup move to the leaf, where the same limits hold.
func (c cgroup) enable(controllers []string, leaf cgroup) error {
	if err := os.Mkdir(string(leaf), 0o755); err != nil {
		return err
	}
	return whileBusy(func() error {
		err := c.setControllers("+", controllers)
		if errors.Is(err, syscall.EBUSY) {
			return errors.Join(err, c.moveProcesses(leaf))
		}
		return err
	})
}

// disable undoes [cgroup.enable].
func (c cgroup) disable(controllers []string, leaf cgroup) error {
	if err := c.setControllers("-", controllers); err != nil {
		return err
	}
	return whileBusy(func() error { return errors.Join(leaf.moveProcesses(c), removeCgroup(string(leaf))) })
}

// setControllers writes them all at once. Without memory among them, a cgroup that has processes would turn threaded.
func (c cgroup) setControllers(sign string, controllers []string) error {
	var changes []string
	for _, controller := range controllers {
		changes = append(changes, sign+controller)
	}
	return c.write("cgroup.subtree_control", strings.Join(changes, " "))
}

func (c cgroup) moveProcesses(to cgroup) error {
	for _, pid := range c.read("cgroup.procs") {
		if err := to.write("cgroup.procs", pid); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

// read returns the words of a file, or none if the cgroup has no such file.
func (c cgroup) read(file string) []string {
	text, _ := os.ReadFile(filepath.Join(string(c), file))
	return strings.Fields(string(text))
}

func (c cgroup) write(file, text string) error {
	return os.WriteFile(filepath.Join(string(c), file), []byte(text), 0o644)
}

// removeCgroups removes, in every hierarchy, the cgroups whose names have the prefix, and those under them.
func removeCgroups(prefix string) error {
	var groups []string
	_ = filepath.WalkDir(cgroupRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, "/"+prefix) {
			groups = append(groups, path)
		}
		return nil
	})
	slices.Reverse(groups)
	return whileBusy(func() error {
		var errs []error
		for _, group := range groups {
			errs = append(errs, removeCgroup(group))
		}
		return errors.Join(errs...)
	})
}

func removeCgroup(path string) error {
	if err := syscall.Rmdir(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing %s: %w", path, err)
	}
	return nil
}

// whileBusy tries again while a cgroup has processes: some fork as they are moved, and those that were killed take time to end.
func whileBusy(try func() error) error {
	giveUp := time.Now().Add(10 * time.Second)
	for {
		err := try()
		if !errors.Is(err, syscall.EBUSY) || time.Now().After(giveUp) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
