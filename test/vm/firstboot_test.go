//go:build vm

package vm_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// seedDisk copies a seed to the boot partition, as the guide for hosts does.
func seedDisk(t *testing.T, disk string) {
	t.Helper()
	seed := t.TempDir() + "/seed"
	testkit.Must(t, os.MkdirAll(seed+"/network", 0o755))
	testkit.Must(t, os.WriteFile(seed+"/hostname", []byte("seeded\n"), 0o644))
	testkit.Must(t, os.WriteFile(seed+"/network/wired.network", []byte(wired), 0o644))
	testkit.Run(t, "mcopy", "-s", "-i", disk+"@@1M", seed, "::/hostlayer/").Want(t, 0)
}

// The credential is the source in TestCoreLife.
func TestFirstBootSources(t *testing.T) {
	t.Parallel()
	var registry stall
	f := newFleet(t, registry.wrap)
	quick := f.pipeline(noInitramfs(t))
	target := quick.Build(networkConfig, plainConfig)
	ref := fromGuest(target.Image)
	for _, source := range []struct {
		name, file, text string
		flags            []string
		cutPower         bool
	}{
		// The argument outranks the file.
		{name: "kernel-argument", file: "/etc/pivot/image-pullspec", text: fromGuest(f.registry) + "/absent", flags: []string{"--karg", "hostlayer.image=" + ref}, cutPower: true},
		{name: "encapsulated-config", file: "/etc/ignition-machine-config-encapsulated.json", text: `{"spec": {"osImageURL": "` + ref + `"}}`},
		{name: "pullspec", file: "/etc/pivot/image-pullspec", text: ref},
	} {
		t.Run(source.name, func(t *testing.T) {
			disk := f.disk(quick.Build(networkConfig, rig.FileConfig("20-source", source.file, source.text)), source.flags...)
			seedDisk(t, disk)
			m := newMachine(t, disk)
			m.step("reaches its target", func(*testing.T) {
				if source.cutPower {
					registry.cutPowerAt(m, target.Layers[1].Digest, m.powerOn)
				} else {
					m.powerOn()
				}
				m.awaitStart()
				m.awaitRunning()
				m.wantDone(target)
				m.awaitFirstBootDone()
				m.run("cat /var/lib/hostlayer/firstboot-done.json /proc/sys/kernel/hostname", source.name, "seeded")
			})
		})
	}
}

// onBootPartition reports whether the used part of the boot partition has those bytes, in a file or not.
func onBootPartition(t *testing.T, disk, text string) bool {
	t.Helper()
	file, err := os.Open(disk)
	testkit.Must(t, err)
	start, err := io.ReadAll(io.LimitReader(file, 64<<20))
	testkit.Must(t, errors.Join(err, file.Close()))
	return bytes.Contains(start, []byte(text))
}

// The seed brings the only network and the only login, so no part of it can be misread unnoticed.
func TestFirstBootFromAWindowsSeedPastAStaleMirror(t *testing.T) {
	t.Parallel()
	var locked atomic.Bool
	f := newFleet(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); locked.Load() && user+":"+password != "user:pass" {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	mirror := testkit.Registry(t)
	quick := f.pipeline(noInitramfs(t))
	mirrors := rig.FileConfig("20-mirror", "/etc/containers/registries.conf.d/mirror.conf", fmt.Sprintf(
		"[[registry]]\nlocation = %q\ninsecure = true\n[[registry.mirror]]\nlocation = %q\ninsecure = true\n", fromGuest(f.registry), fromGuest(mirror)))
	generic := quick.Build(networkConfig, mirrors)
	stale := quick.Build(networkConfig, mirrors, rig.FileConfig("50-plain", "/etc/plain", "stale"))
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", stale.Image, mirror+"/node:latest").Want(t, 0)
	target := quick.Build(networkConfig, mirrors, plainConfig)
	disk := f.disk(generic, "--karg", "hostlayer.image="+fromGuest(quick.To))
	locked.Store(true)

	const secret, login = "the-secret-of-this-host", "dXNlcjpwYXNz"
	utf16 := func(text string) string {
		saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		testkit.Must(t, err)
		return saved
	}
	seed := rig.TreeAt(t, t.TempDir()+"/Seed")
	for name, contents := range map[string]string{
		"/HOSTNAME": utf16("seeded\n"), "/Network/WIRED.NETWORK": utf16(wired), "/Network/desktop.ini": utf16("[ViewState]\n"), "/Secrets/.env": secret,
		"/Auth.json": "\ufeff{\r\n\"auths\": {\"" + fromGuest(f.registry) + "\": {\"auth\": \"" + login + "\"}}}\r\n",
	} {
		testkit.Must(t, os.MkdirAll(filepath.Dir(seed.Path(name)), 0o755))
		seed.Write(name, contents)
	}
	testkit.Run(t, "mcopy", "-s", "-i", disk+"@@1M", seed.Dir, "::/hostlayer/").Want(t, 0)
	if !onBootPartition(t, disk, secret) || !onBootPartition(t, disk, login) {
		t.Fatal("the seed is not where it is looked for")
	}

	m := newMachine(t, disk)
	m.step("reaches the registry's image", func(t *testing.T) {
		m.powerOn()
		m.awaitStart()
		m.expect("is behind")
		m.awaitRunning()
		m.wantDone(target)
		m.awaitFirstBootDone()
		m.run("cat /proc/sys/kernel/hostname /etc/credstore/.env", "seeded", secret)
		m.want("cd /boot/hostlayer/seed; sync; find . -type f | LC_ALL=C sort | xargs", "./HOSTNAME ./Network/WIRED.NETWORK ./Network/desktop.ini")
		if onBootPartition(t, disk, secret) || onBootPartition(t, disk, login) {
			t.Error("a secret is still on the boot partition")
		}
	})
}
