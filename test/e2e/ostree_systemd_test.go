package e2e_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// standInSystemd has finished starting up, and notes a request for a reboot.
type standInSystemd struct {
	// failed names a unit that has failed.
	failed   atomic.Pointer[string]
	reboot   atomic.Bool
	onReboot atomic.Pointer[context.CancelFunc]
	// beforeAnswer runs when a reboot has been asked for, and not yet granted.
	beforeAnswer atomic.Pointer[func()]
}

func (s *standInSystemd) rebootAsked() bool { return s.reboot.Swap(false) }

// listen serves systemd's private socket in a scratch folder.
func (s *standInSystemd) listen(t *testing.T, dir string) {
	t.Helper()
	testkit.Must(t, os.Mkdir(dir, 0o755))
	handle, err := os.Open(dir)
	testkit.Must(t, err)
	// The folder's own name is too long for a socket's address.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/private", handle.Fd())})
	testkit.Must(t, err)
	testkit.Must(t, handle.Close())
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
}

func (s *standInSystemd) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	in := bufio.NewReader(conn)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", "OK 0123456789abcdef0123456789abcdef\r\n", "ERROR\r\n", ""} {
		_, _ = in.ReadString('\n')
		_, _ = conn.Write([]byte(answer))
	}
	for call, err := dbus.DecodeMessage(in); err == nil; call, err = dbus.DecodeMessage(in) {
		reply := &dbus.Message{Type: dbus.TypeMethodReply, Headers: map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}}
		switch call.Headers[dbus.FieldMember].Value() {
		case "ListUnits":
			list := []sd.UnitStatus{{Name: "multi-user.target", LoadState: "loaded", ActiveState: "active", Path: "/", JobPath: "/"}}
			if failed := s.failed.Load(); failed != nil {
				list = append(list, sd.UnitStatus{Name: *failed, LoadState: "loaded", ActiveState: "failed", Path: "/", JobPath: "/"})
			}
			reply.Body = []any{list}
		case "StartUnit":
			s.reboot.Store(call.Body[0] == "reboot.target")
			if do := s.beforeAnswer.Load(); do != nil {
				(*do)()
			}
			reply.Body = []any{dbus.ObjectPath("/job/1")}
		}
		if reply.Body != nil {
			reply.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(reply.Body...))
		}
		_ = reply.EncodeTo(conn, binary.LittleEndian)
		if stop := s.onReboot.Load(); stop != nil && s.reboot.Load() {
			(*stop)()
		}
	}
}
