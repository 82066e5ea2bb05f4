package systemd_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// peer stands in for systemd on a socket of the test's own. It sends each job
// that it is asked for to jobs, and fails those of broken.service.
func peer(t *testing.T) (manager *systemd.Manager, jobs chan string) {
	t.Helper()
	socket, jobs := filepath.Join(t.TempDir(), "s"), make(chan string, 10)
	listener, err := net.Listen("unix", socket)
	testkit.Must(t, err)
	var peers audience
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn, jobs, &peers)
		}
	}()
	manager = systemd.At(socket)
	t.Cleanup(func() {
		manager.Close()
		_ = listener.Close()
	})
	return manager, jobs
}

// audience holds the connections, all of which get each signal.
type audience struct {
	sync.Mutex
	conns []net.Conn
}

func serve(conn net.Conn, jobs chan<- string, all *audience) {
	defer func() { _ = conn.Close() }()
	in := bufio.NewReader(conn)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", "OK 0123456789abcdef0123456789abcdef\r\n", "ERROR\r\n", ""} {
		_, _ = in.ReadString('\n')
		_, _ = conn.Write([]byte(answer))
	}
	all.Lock()
	all.conns = append(all.conns, conn)
	all.Unlock()
	for call, err := dbus.DecodeMessage(in); err == nil; call, err = dbus.DecodeMessage(in) {
		all.Lock()
		reply := map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}
		member, _ := call.Headers[dbus.FieldMember].Value().(string)
		if !strings.HasSuffix(member, "Unit") {
			send(conn, dbus.TypeMethodReply, reply)
			all.Unlock()
			continue
		}
		job, result := dbus.ObjectPath(fmt.Sprint("/job/", call.Serial())), "done"
		if call.Body[0] == "broken.service" {
			result = "failed"
		}
		jobs <- strings.TrimSpace(fmt.Sprintln(member, call.Body[0], call.Body[1]))
		send(conn, dbus.TypeMethodReply, reply, job)
		for _, listener := range all.conns {
			send(listener, dbus.TypeSignal, map[dbus.HeaderField]dbus.Variant{
				dbus.FieldPath:      dbus.MakeVariant(dbus.ObjectPath("/org/freedesktop/systemd1")),
				dbus.FieldInterface: dbus.MakeVariant("org.freedesktop.systemd1.Manager"),
				dbus.FieldMember:    dbus.MakeVariant("JobRemoved"),
			}, uint32(1), job, call.Body[0], result)
		}
		all.Unlock()
	}
}

func send(conn net.Conn, kind dbus.Type, headers map[dbus.HeaderField]dbus.Variant, body ...any) {
	if len(body) > 0 {
		headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(body...))
	}
	_ = (&dbus.Message{Type: kind, Headers: headers, Body: body}).EncodeTo(conn, binary.LittleEndian)
}

func TestJobsAreWaitedFor(t *testing.T) {
	manager, jobs := peer(t)
	testkit.Must(t, manager.Reload(t.Context(), "app.service"))
	// The next request connects again.
	manager.Close()
	if err := manager.Restart(t.Context(), "broken.service"); err == nil || !strings.Contains(err.Error(), "journalctl -u broken.service") {
		t.Errorf("a failed restart: %v", err)
	}
	if got := <-jobs + ", " + <-jobs; got != "ReloadUnit app.service replace, RestartUnit broken.service replace" {
		t.Errorf("systemd was asked for %s", got)
	}
}

func TestARebootIsForcedOnlyWhenSystemdDoesNotDoIt(t *testing.T) {
	forced := 0
	force := func() error { forced++; return nil }
	manager, jobs := peer(t)
	testkit.Must(t, manager.RebootOrForce(t.Context(), time.Millisecond, force, nil))
	if job := <-jobs; job != "StartUnit reboot.target replace-irreversibly" || forced != 1 {
		t.Fatalf("a stuck shutdown: %s, forced %d times", job, forced)
	}
	testkit.Must(t, systemd.At(filepath.Join(t.TempDir(), "absent")).RebootOrForce(t.Context(), time.Hour, force, nil))
	if forced != 2 {
		t.Fatal("a silent systemd did not force the reboot")
	}

	// The shutdown may stop this process before systemd's answer is read.
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		<-jobs
		stop()
	}()
	testkit.Must(t, manager.RebootOrForce(ctx, time.Hour, force, nil))
	if forced != 2 {
		t.Error("a clean shutdown was cut short")
	}
}
