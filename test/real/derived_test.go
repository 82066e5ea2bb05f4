//go:build real

package real_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func newCA(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	cert := &x509.Certificate{Subject: pkix.Name{CommonName: "Example CA"}, IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, cert, cert, public, private)
	testkit.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestDerivedFilesOnDebian(t *testing.T) {
	testkit.NeedRoot(t)
	pipeline := rig.PipelineOn(t, rig.DebianLayout(t), testkit.Registry(t)+"/node:latest").Light()
	live := rig.DisruptionPolicy(`
		files:
		  - {path: /etc, actions: [{type: None}]}
		  - {path: /usr, actions: [{type: None}]}
		  - {path: /opt, actions: [{type: None}]}
	`)
	ca := newCA(t)
	probe := rig.FileConfig("40-probe", "/usr/share/probe.pem", ca)
	logMode := rig.Config("45-log", "3.4.0", "storage: {directories: [{path: /var/log, mode: 0750}]}")
	bare := pipeline.Build(live, probe, logMode)
	host := rig.Installed(t, bare)
	inside := func(script string) testkit.Result {
		return testkit.Run(t, "chroot", host.Root.Dir, "sh", "-ec", script)
	}
	host.Root.WantAbsent("/etc/hostname")
	host.Root.WantAbsent("/etc/resolv.conf")
	// The base's own bundle and database are up to date, and are not made again.
	host.Disk().WantAbsent("hostlayer/deployments/1/derived/etc/ssl")
	host.Disk().WantAbsent("hostlayer/deployments/1/derived/etc/udev")

	library, err := os.ReadFile(host.Root.Path(inside(`printf %s "$(readlink -f /usr/lib/*/libdl.so.2)"`).Want(t, 0).Stdout))
	testkit.Must(t, err)
	inputs := rig.FileConfig("50-inputs", "/usr/local/share/ca-certificates/corp.crt", ca,
		"/opt/app/lib/libdl.so.2", string(library), "/etc/ld.so.conf.d/app.conf", "/opt/app/lib\n",
		"/etc/udev/hwdb.d/90-app.hwdb", "app:probe\n APP_SEEN=1\n")
	want := func(code int) {
		t.Helper()
		for _, script := range []string{
			"openssl verify -no-CApath -no-CAstore -CAfile /etc/ssl/certs/ca-certificates.crt /usr/share/probe.pem",
			"openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs /usr/share/probe.pem",
			"ldconfig -p | grep /opt/app/lib/",
			"systemd-hwdb query app:probe | grep APP_SEEN=1",
		} {
			inside(script+" || exit 1").Want(t, code)
		}
		host.Run("verify").Want(t, 0)
	}
	want(1)
	host.Update(pipeline.Build(live, probe, logMode, inputs))
	want(0)
	host.Pull("apply", pipeline.Build(live, probe, logMode, inputs, rig.FileConfig("60-other", "/etc/other", "")), "--now").Want(t, 0, "Action: live")
	want(0)

	// What an administrator and a boot run by themselves leaves no edit behind.
	testkit.Run(t, "mount", "--bind", "/proc", host.Root.Path("/proc")).Want(t, 0)
	testkit.Run(t, "mount", "-t", "tmpfs", "tmpfs", host.Root.Path("/dev")).Want(t, 0)
	inside("TMPDIR=/var/tmp update-ca-certificates --fresh; ldconfig -X; systemd-hwdb update; systemd-tmpfiles --create --prefix /var").Want(t, 0)
	inside("dpkg-query -W systemd; stat -c %a /var/log; ! touch /var/lib/dpkg/status").Want(t, 0, "systemd\t", "750\n", "Read-only")
	want(0)
	host.Update(bare)
	want(1)
	inside(`test -z "$(find /etc/ssl/certs -xtype l)"; test "$(ls /etc/ssl/certs | wc -l)" -gt 100`).Want(t, 0)
}
