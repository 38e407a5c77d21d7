//go:build linux

package nodelab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

// dirVariable names the lab's folder. It is set only inside the private namespaces.
const dirVariable = "LASTCALL_NODELAB"

// Isolate runs this program again in private network, mount and process
// namespaces, and exits with its status. It returns only in that second run.
// Every process and interface of the lab ends with those namespaces.
func Isolate() {
	if os.Getenv(dirVariable) != "" {
		return
	}
	err := runIsolated()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Real nodes cannot run here:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runIsolated() error {
	if err := checkMachine(); err != nil {
		return err
	}
	// Containers' layers need a file system that can hold an overlay, which /tmp may not be.
	dir, err := os.MkdirTemp("/var/tmp", "lastcall-nodes-")
	if err != nil {
		return err
	}
	defer removeDir(dir)
	// The module proxy is out of reach from inside.
	if err := buildImages(filepath.Join(dir, "images")); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command("unshare", slices.Concat([]string{"--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", self}, os.Args[1:])...)
	cmd.Env = append(os.Environ(), dirVariable+"="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	undo, err := prepareCgroups(filepath.Base(dir))
	defer func() {
		if err := undo(); err != nil {
			fmt.Fprintln(os.Stderr, "The lab's cgroups are not all gone:", err)
		}
	}()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		<-interrupted
		_ = cmd.Process.Kill()
	}()
	return cmd.Wait()
}

// checkMachine names the first thing that real nodes need and this machine lacks.
func checkMachine() error {
	if os.Geteuid() != 0 {
		return errors.New("a kubelet needs root; run the command with sudo")
	}
	for _, program := range []string{"unshare", "nsenter", "ip", "nft", "conntrack", "containerd", "ctr", "runc", "dbus-daemon", "kubelet", "kube-proxy", "helm", "haproxy", "nginx", "traefik", "coredns", cniPlugins + "/bridge"} {
		if _, err := lab.Find(program); err != nil {
			return fmt.Errorf("%s is not installed; run 'hack/tools.sh nodes'", program)
		}
	}
	if output, err := exec.Command("unshare", "--net", "--mount", "--pid", "--fork", "true").CombinedOutput(); err != nil {
		return fmt.Errorf("namespaces cannot be made, as in an unprivileged container: %s", output)
	}
	return checkCgroups()
}

// isolatedDir returns the lab's folder, once it is sure that the network is a new one.
func isolatedDir() (string, error) {
	dir := os.Getenv(dirVariable)
	interfaces, err := net.Interfaces()
	if dir == "" || os.Getpid() != 1 || slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return "", errors.New("the lab starts only in new namespaces: call nodelab.Isolate first, and start one lab")
	}
	return dir, err
}

func removeDir(dir string) {
	if os.Getenv("LASTCALL_KEEP_LOGS") != "" {
		fmt.Fprintln(os.Stderr, "The nodes' logs are in", dir)
		return
	}
	_ = os.RemoveAll(dir)
}
