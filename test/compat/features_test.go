//go:build compat

package compat_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// feature is something that a host stores. Every feature goes through each
// story of mixed_test.go, so whatever stores something new needs only an entry here.
type feature struct {
	// config, if set, returns a MachineConfig for the image of that name. Both builders must take it.
	config func(image string) string
	// base, if set, returns files for that image's base.
	base func(t *testing.T, image string) []tarball.File
	// setUp runs once, after the first boot, with the programs of the first image.
	setUp func(h *host)
	// use runs after each boot into today's programs. It is the place for commands that the release lacks.
	use func(h *host)
	// check runs after each later boot, whichever programs are in charge.
	check func(h *host)
}

var features = []feature{
	// The release collects a pinned deployment and knows no history, which must trouble neither side.
	{
		use: func(h *host) {
			h.run("pin").Want(h.t, 0)
			h.run("history").Want(h.t, 0)
			h.run("verify", "--local").Want(h.t, 0, "/etc/local")
		},
	},
	// Managed files and state files follow the image.
	{
		config: func(image string) string {
			return rig.FileConfig("50-files", "/etc/app", image, "/usr/share/app", image, "/var/lib/app/conf", image, "/var/lib/app/only-"+image, "")
		},
		check: func(h *host) {
			for _, name := range []string{"/etc/app", "/usr/share/app", "/var/lib/app/conf"} {
				h.Root.WantFile(name, h.booted.name)
			}
			if got := strings.Join(h.Root.Names("/var/lib/app"), " "); got != "conf only-"+h.booted.name {
				h.t.Errorf("/var/lib/app has %s under %s", got, h.booted.name)
			}
		},
	},
	// The release ignores the writable directories, and leaves what was written to them.
	{
		config: func(string) string {
			return rig.FileConfig("50-writable", "/etc/hostlayer/writable.d/plugins.conf", "/opt/plugins\n")
		},
		use: func(h *host) {
			if h.notes["plugin"] != "" {
				h.Root.WantFile("/opt/plugins/"+h.notes["plugin"], "written")
			}
			h.notes["plugin"] = "from-" + h.booted.name
			h.Root.Write("/opt/plugins/"+h.notes["plugin"], "written")
		},
	},
	// Local edits and data stay.
	{
		setUp: func(h *host) {
			h.Root.Write("/etc/local", "local")
			h.Root.Write("/var/lib/data", "data")
			testkit.Must(h.t, os.Remove(h.Root.Path("/etc/motd")))
		},
		check: func(h *host) {
			h.Root.WantFile("/etc/local", "local")
			h.Root.WantFile("/var/lib/data", "data")
			h.Root.WantAbsent("/etc/motd")
		},
	},
	// A local account stays beside the image's, and files keep their owners.
	{
		config: func(image string) string {
			return rig.Config("50-accounts", "3.4.0", `
				passwd:
				  users: [{name: app, uid: 1500, gecos: `+image+`}]
				storage:
				  files: [{path: /etc/owned, user: {name: app}}]`)
		},
		setUp: func(h *host) {
			h.Root.Write("/etc/passwd", h.Root.Read("/etc/passwd")+"local:x:3000:10::/:/bin/sh\n")
		},
		check: func(h *host) {
			if passwd := h.Root.Read("/etc/passwd"); !strings.Contains(passwd, "local:x:3000:") || !strings.Contains(passwd, "app:x:1500:1500:"+h.booted.name+":") {
				h.t.Errorf("/etc/passwd under %s:\n%s", h.booted.name, passwd)
			}
			if uid := h.Root.Stat("/etc/owned").Sys().(*syscall.Stat_t).Uid; uid != 1500 {
				h.t.Errorf("/etc/owned belongs to %d under %s", uid, h.booted.name)
			}
		},
	},
	// Each image's base has other IDs. Today's init gives the paths the host's, in a
	// layer that the released programs keep and mount, and that leaves no local edit.
	{
		base: func(_ *testing.T, image string) []tarball.File {
			names := []string{"db", "web"}
			names = slices.Insert(names, len(image)%2, "of-"+image)
			if len(image) > 3 {
				slices.Reverse(names)
			}
			db := 101 + slices.Index(names, "db")
			return append(rig.Accounts(101, names...),
				rig.Owned(tarball.Regular("/etc/db/secret", 0o600, []byte(image)), db, db),
				rig.Owned(tarball.Regular("/etc/db/edited", 0o600, nil), db, db),
				rig.Owned(tarball.Regular("/usr/bin/db", 0o2755, []byte(image)), 0, db),
				tarball.Regular("/etc/subuid", 0o644, nil))
		},
		setUp: func(h *host) { h.notes["db"] = strconv.Itoa(h.Root.ID("/etc/passwd", "db")) },
		check: func(h *host) {
			h.Root.WantFile("/etc/db/secret", h.booted.name)
			if db := strconv.Itoa(h.Root.ID("/etc/passwd", "db")); db != h.notes["db"] {
				h.t.Errorf("db has the ID %s under %s, and had %s", db, h.booted.name, h.notes["db"])
			}
			if h.booted.programs == testkit.Programs(h.t) {
				h.Root.WantOwner("/etc/db/secret", "db:db")
				h.Root.WantOwner("/etc/db/edited", "db:db")
				h.Root.WantOwner("/usr/bin/db", "root:db")
			}
		},
	},
	// The boot entry has the host's kernel arguments, and the image's.
	{
		config: func(image string) string { return rig.KernelConfig("50-kernel", "image="+image) },
		check: func(h *host) {
			if entry := nextEntry(h.t, h.Disk()); !strings.Contains(entry, hostArgument+" image="+h.booted.name+" ") {
				h.t.Errorf("the boot entry of %s:\n%s", h.booted.name, entry)
			}
		},
	},
	// What a base has added to /var stays, with the host's changes, and its package database is the running one.
	{
		base: func(_ *testing.T, image string) []tarball.File {
			return []tarball.File{
				tarball.Regular("/var/lib/from-"+image+"/data", 0o644, []byte(image)), tarball.Regular("/var/lib/dpkg/status", 0o644, []byte(image)),
			}
		},
		use: func(h *host) {
			h.Root.WantFile("/var/lib/dpkg/status", h.booted.name)
			if data := "/var/lib/from-" + h.booted.name + "/data"; !strings.Contains(h.notes["from the base"], data) {
				h.Root.WantFile(data, h.booted.name)
				h.Root.Write(data, "used")
				h.notes["from the base"] += " " + data
			}
		},
		check: func(h *host) {
			for data := range strings.FieldsSeq(h.notes["from the base"]) {
				h.Root.WantFile(data, "used")
			}
		},
	},
	// No applier takes today's derived files, or a hidden placeholder, for a local edit.
	{
		base: func(t *testing.T, _ string) []tarball.File {
			return append(rig.DerivingTools(t, "update-ca-certificates"),
				tarball.Regular("/etc/ssl/certs/ca-certificates.crt", 0o644, []byte("base")), tarball.Regular("/etc/resolv.conf", 0o644, nil))
		},
		config: func(image string) string {
			return rig.FileConfig("50-ca", "/usr/local/share/ca-certificates/"+image+".crt", image)
		},
		use: func(h *host) {
			h.Root.WantFile("/etc/ssl/certs/ca-certificates.crt", h.booted.name)
			h.Root.WantAbsent("/etc/resolv.conf")
		},
		check: func(h *host) {
			if h.booted.programs != testkit.Programs(h.t) {
				h.Root.WantFile("/etc/ssl/certs/ca-certificates.crt", "base")
				h.Root.WantFile("/etc/resolv.conf", "")
			}
		},
	},
	// Checksums, copies and notes are no trouble to the release, and what it writes without them is no damage.
	{
		use: func(h *host) {
			h.run("verify", "--deep").Want(h.t, 0)
			testkit.Must(h.t, os.Truncate(h.Disk().Path("hostlayer/host.json"), 0))
			h.run("repair").Want(h.t, 0, "Repaired")
		},
		check: func(h *host) { h.Run("verify", "--deep").Want(h.t, 0) },
	},
	// A layer is the same whether or not a delta brought it.
	{
		base: func(_ *testing.T, image string) []tarball.File { return rig.Patchable(image) },
		check: func(h *host) {
			if h.Root.Read(rig.LibraryPath(h.booted.name)) != string(rig.Library(h.booted.name)) {
				h.t.Errorf("the library is not that of %s", h.booted.name)
			}
		},
	},
	// The copy that today's applier saves of a managed file stays.
	{
		use: func(h *host) {
			h.Root.Write("/etc/app", "edited")
			h.run("verify", "--restore").Want(h.t, 0)
			h.notes["saved"] = rig.TreeAt(h.t, h.Root.Path("/var/lib/hostlayer/saved")).Listing()
		},
		check: func(h *host) {
			for line := range strings.Lines(h.notes["saved"]) {
				if name := strings.Fields(line); len(name) == 2 {
					h.Root.Stat("/var/lib/hostlayer/saved" + name[0])
				}
			}
		},
	},
}
