//go:build linux

package nodelab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/prop"

	"github.com/lastcall-dev/lastcall/test/internal/lab"
)

const (
	loginName    = "org.freedesktop.login1"
	loginManager = loginName + ".Manager"
	loginPath    = "/org/freedesktop/login1"
)

// logind stands in for systemd-logind, from which a kubelet learns of a shutdown. The bus is a real one, and the node's own.
type logind struct {
	address string
	bus     *dbus.Conn
	lock    *os.File
}

func startLogind(ctx context.Context, dir string) (*logind, error) {
	l := &logind{address: "unix:path=" + filepath.Join(dir, "bus")}
	config := filepath.Join(dir, "bus.conf")
	err := os.WriteFile(config, fmt.Appendf(nil, `<busconfig><listen>%s</listen><policy context="default">
		<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`, l.address), 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := lab.StartProcess(lab.Command{Program: "dbus-daemon", Args: []string{"--nofork", "--config-file=" + config}}); err != nil {
		return nil, err
	}
	if l.lock, err = os.Open(os.DevNull); err != nil {
		return nil, err
	}
	if err := lab.Poll(ctx, func() (err error) { l.bus, err = dbus.Connect(l.address); return err }); err != nil {
		return nil, err
	}
	// With a lower limit than it wants, a kubelet would write to the machine's /etc/systemd.
	_, exportErr := prop.Export(l.bus, loginPath, prop.Map{loginManager: {"InhibitDelayMaxUSec": {Value: uint64(time.Hour.Microseconds())}}})
	_, nameErr := l.bus.RequestName(loginName, 0)
	return l, errors.Join(exportErr, nameErr, l.bus.Export(l, loginPath, loginManager))
}

// Inhibit gives the kubelet the file that it closes when the shutdown may go on.
func (l *logind) Inhibit(_, _, _, _ string) (dbus.UnixFD, *dbus.Error) {
	return dbus.UnixFD(l.lock.Fd()), nil
}

func (l *logind) announceShutdown() error {
	return l.bus.Emit(loginPath, loginManager+".PrepareForShutdown", true)
}
