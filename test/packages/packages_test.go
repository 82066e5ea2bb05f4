//go:build packages

// Package packages_test holds the checks of contents to real files: those that
// the Debian packages of packages.txt install, declared again as configs.
package packages_test

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// secrets are the files that do hold one.
var secrets = strings.Fields(`pwfile.example nsd_control.key nsd_server.key ssl-cert-snakeoil.key ssh_host_ecdsa_key ssh_host_ed25519_key ssh_host_rsa_key
	planted.service`)

type problem struct{ Severity, Check, Path, Message string }

// vendorDirs are declared again, as is all of /etc.
var vendorDirs = strings.Fields(`/usr/lib/systemd /usr/lib/udev/rules.d /usr/lib/udev/hwdb.d /usr/lib/sysctl.d /usr/lib/tmpfiles.d /usr/lib/sysusers.d
	/usr/lib/modprobe.d /usr/lib/modules-load.d /usr/lib/binfmt.d /usr/lib/environment.d /usr/lib/NetworkManager /etc`)

type member struct {
	*tar.Header
	path, text string
}

func readTar(t *testing.T) (members []member) {
	file, err := os.Open(os.Getenv("HOSTLAYER_PACKAGES_TAR"))
	if err != nil {
		t.Fatalf("%v: run `make test-packages`", err)
	}
	defer file.Close() //nolint:errcheck // only read
	for archive := tar.NewReader(file); ; {
		head, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		testkit.Must(t, err)
		m := member{Header: head, path: path.Join("/", head.Name)}
		if head.Size < 1<<20 && !strings.HasPrefix(m.path, "/usr/share/") && !strings.HasPrefix(m.path, "/var/") {
			data, err := io.ReadAll(archive)
			testkit.Must(t, err)
			if !strings.Contains(string(data), "\x00") {
				m.text = string(data)
			}
		}
		members = append(members, m)
	}
}

// lint returns the number of secrets found.
func lint(t *testing.T, body string) (found int) {
	base := "oci:" + os.Getenv("HOSTLAYER_PACKAGES_TAR") + ".oci:13"
	result := testkit.Run(t, rig.Builder(t), "lint", "--json", "--cache-dir", t.TempDir(), "--base", base, rig.Folder(t, rig.Config("50-again", "3.6.0", body)))
	for _, p := range rig.Decode[struct{ Problems []problem }](t, result.Stdout).Problems {
		switch {
		case p.Check == "secret" && slices.Contains(secrets, path.Base(p.Path)):
			found++
		case p.Severity != "notice":
			t.Errorf("%s: %s: %s", p.Severity, p.Check, p.Message)
		}
	}
	return found
}

func TestFilesInTheirPlaces(t *testing.T) {
	var body strings.Builder
	count := 0
	for _, m := range readTar(t) {
		isSetting := slices.ContainsFunc(vendorDirs, func(dir string) bool { return strings.HasPrefix(m.path, dir+"/") })
		isScript := strings.HasPrefix(m.text, "#!") && m.Mode&0o111 != 0
		if m.text != "" && (isSetting || isScript) {
			fmt.Fprintf(&body, "    - {path: %q, mode: %#o, user: {id: %d}, group: {id: %d}, contents: {source: %q}}\n", m.path, m.Mode&0o7777, m.Uid, m.Gid, rig.DataURL(m.text))
			count++
		}
	}
	if t.Logf("%d files", count); count < 2000 {
		t.Error("that is too few to tell")
	}
	if found := lint(t, "storage:\n  files:\n"+body.String()); found != len(secrets)-1 {
		t.Errorf("%d of the %d secrets were found", found, len(secrets)-1)
	}
}

func TestUnitsAsUnits(t *testing.T) {
	texts, enabled := map[string]string{}, map[string]bool{}
	for _, m := range readTar(t) {
		if name := path.Base(m.path); strings.HasPrefix(m.path, units.Dir+"/") && path.Ext(path.Dir(m.path)) == ".wants" {
			enabled[name] = true
		} else if path.Dir(m.path) == "/usr/lib/systemd/system" && m.text != "" && units.CheckName(name) == nil {
			texts[name] = m.text
		}
	}
	body := "systemd:\n  units:\n"
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		body += fmt.Sprintf("    - {name: %q, contents: %q%s}\n", name, texts[name], map[bool]string{true: ", enabled: true"}[enabled[name]])
	}
	if t.Logf("%d units, %d enabled", len(texts), len(enabled)); len(texts) < 400 {
		t.Error("that is too few to tell")
	}
	// One planted secret shows that the checks ran.
	body += fmt.Sprintf("    - {name: planted.service, contents: %q}\n", "[Service]\nExecStart=/bin/true\nEnvironment=DB_PASSWORD=hunter22\n")
	if lint(t, body) != 1 {
		t.Error("the planted secret was not found")
	}
}
