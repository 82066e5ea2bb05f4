package e2e_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func wantPackages(t *testing.T, diff testkit.Result, want string) {
	t.Helper()
	got := rig.Decode[struct{ Packages json.RawMessage }](t, diff.Want(t, 0).Stdout).Packages
	if strings.Join(strings.Fields(string(got)), "") != want {
		t.Errorf("got the packages %s, want %s", got, want)
	}
}

func TestDiffNamesTheDebianPackagesOfANewBase(t *testing.T) {
	t.Parallel()
	base := func(packages ...string) string {
		var status string
		for _, p := range packages {
			name, version, _ := strings.Cut(p, "=")
			status += "Package: " + name + "\nStatus: install ok installed\nArchitecture: all\nVersion: " + version + "\n\n"
		}
		return rig.SmallBase(t, []tarball.File{tarball.Regular("/var/lib/dpkg/status", 0o644, []byte(status))})
	}
	var downloads rig.Spoiler
	p := rig.PipelineOn(t, base("same=1", "libssl=3.0", "gone=1"), testkit.Registry(t, downloads.Wrap)+"/node:latest").Light()
	configs := rig.Folder(t, rig.FileConfig("10-a", "/etc/a", "a\n"))
	one := rig.Built(t, p.Try(configs))
	p.Base = base("same=1", "libssl=3.1", "new=1:2")
	two := rig.Built(t, p.Try(configs))
	downloads.Spoil("", 0, nil)
	reads := func() int { return downloads.Downloads(rig.Manifest(t, two).Layers[1].Digest.String()) }

	const want = `[{"name":"gone","from":"1","to":null},{"name":"libssl","from":"3.0","to":"3.1"},{"name":"new","from":null,"to":"1:2"}]`
	wantPackages(t, review(t, "diff", one.Image, two.Image, "--json", "--cache-dir", p.CacheDir), want)
	wantPackages(t, diffConfigs(t, p, one, configs, "--json", "--base", p.Base), want)
	wantPackages(t, review(t, "diff", two.Image, two.Image, "--json", "--cache-dir", t.TempDir()), "[]")
	if reads() > 0 {
		t.Error("the base was read, though the build's cache was at hand or the bases were the same")
	}
	fresh := t.TempDir()
	for range 2 {
		review(t, "diff", one.Image, two.Image, "--cache-dir", fresh).
			Want(t, 0, "Packages:\n  removed gone (1)\n  changed libssl (3.0 => 3.1)\n  added   new (1:2)\n")
	}
	if reads() != 1 {
		t.Errorf("two runs on a new cache read the base %d times", reads())
	}
}

func TestDiffNamesTheRPMsOfANewBase(t *testing.T) {
	t.Parallel()
	database := func(version string) []byte {
		dir := t.TempDir()
		spec := "Name: tool\nVersion: " + version + "\nRelease: 1.el9\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%description\n%files\n"
		testkit.Must(t, os.WriteFile(dir+"/spec", []byte(spec), 0o644))
		testkit.Run(t, testkit.NeedProgram(t, "rpmbuild"), "-bb", "--define", "_topdir "+dir, dir+"/spec").Want(t, 0)
		testkit.Run(t, testkit.NeedProgram(t, "rpm"), "--dbpath", dir, "--define", "_db_backend sqlite", "--install", "--justdb", "--nodeps",
			dir+"/RPMS/noarch/tool-"+version+"-1.el9.noarch.rpm").Want(t, 0)
		data, err := os.ReadFile(dir + "/rpmdb.sqlite")
		testkit.Must(t, err)
		return data
	}
	diff := func(from string, more ...tarball.File) testkit.Result {
		return review(t, "diff", from, rig.SmallBase(t, more), "--json", "--cache-dir", t.TempDir())
	}
	old := rig.SmallBase(t, []tarball.File{tarball.Regular("/var/lib/rpm/rpmdb.sqlite", 0o644, database("1"))})
	patched := tarball.Regular("/usr/share/rpm/rpmdb.sqlite", 0o644, database("2"))
	wantPackages(t, diff(old, patched), `[{"name":"tool","from":"1-1.el9","to":"2-1.el9"}]`)

	for note, files := range map[string][]tarball.File{
		"it is damaged":           {tarball.Regular(patched.Path, 0o644, []byte("SQLite format 3\x00"))},
		"Berkeley DB":             {tarball.Regular("/var/lib/rpm/Packages", 0o644, []byte("x"))},
		"not in the database yet": {patched, tarball.Regular(patched.Path+"-wal", 0o644, []byte("x"))},
	} {
		wantPackages(t, diff(old, files...).Want(t, 0, "the packages of the second image are not known", note), "[]")
	}
}
