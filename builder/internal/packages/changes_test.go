package packages

import (
	"archive/tar"
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

type nothing struct{ tree.Memory }

func (nothing) Node(string) (tree.Node, bool) { return tree.Node{}, false }
func (nothing) Names(string) []string         { return nil }

// baseTree has a file for each PATH or PATH=CONTENTS.
func baseTree(names ...string) tree.Memory {
	var files []tarball.File
	for _, name := range names {
		name, contents, _ := strings.Cut(name, "=")
		files = append(files, tarball.Regular(name, 0o644, []byte(contents)))
	}
	c := &changes{base: nothing{}, files: map[string]tarball.File{"/": tarball.Dir("/", 0o755)}}
	for _, file := range tarball.WithParents(files, nil) {
		c.files[file.Path] = file
	}
	return c
}

// changed reads a layer of DIR/, FILE and LINK>FILE.
func changed(t *testing.T, base tree.Memory, entries string) *changes {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for entry := range strings.FieldsSeq(entries) {
		head := tar.Header{Mode: 0o755}
		if head.Name, head.Linkname, _ = strings.Cut(entry, ">"); head.Linkname != "" {
			head.Typeflag = tar.TypeLink
		}
		testkit.Must(t, archive.WriteHeader(&head))
	}
	c, err := readChanges(&layer, base)
	testkit.Must(t, err)
	return c
}

func wantLayer(t *testing.T, c *changes, want string) {
	t.Helper()
	_, err := tarball.Pack(c.list())
	testkit.Must(t, err)
	var got []string
	for _, file := range c.list() {
		got = append(got, file.Path[1:]+map[layers.Type]string{layers.TypeDir: "/", layers.TypeAbsent: "!", layers.TypeHardlink: ">"}[file.Type])
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		t.Errorf("the layer is\n%s, want\n%s", strings.Join(got, " "), want)
	}
}

func TestTheBuildMachineStaysOut(t *testing.T) {
	c := changed(t, baseTree("/etc/resolv.conf", "/var/log/old"), `etc/ etc/.wh.resolv.conf etc/hosts etc/shadow- etc/login/ etc/login/token
		run/ run/secrets/ var/ var/log/ var/log/a/ var/log/a/log usr/ usr/b>var/log/a/log usr/c>var/log/a/log`)
	c.clean([]Mount{{Path: "/etc/login/token"}})
	wantLayer(t, c, "usr/ usr/b usr/c> var/ var/log/ var/log/a/")
}

func TestTheBuildMachinesUSBDevicesStayOut(t *testing.T) {
	c, _ := baseTree(usbRules + "=allow id 1d6b:0002").(*changes)
	c.clean(nil)
	if rules, err := c.ReadFile(usbRules); err != nil || len(rules) > 0 {
		t.Errorf("the rules are %q (%v), want an empty file", rules, err)
	}
}

func TestOpaqueDirectoriesBecomeWhiteouts(t *testing.T) {
	c := changed(t, baseTree("/a/gone/x", "/a/kept/x", "/a/kept/y"), "a/ a/.wh..wh..opq a/kept/ a/kept/x .wh.never")
	wantLayer(t, c, "a/ a/gone! a/kept/ a/kept/x a/kept/y!")
}

func TestOnlyTheWantedKernelStays(t *testing.T) {
	base := baseTree("/boot/vmlinuz-9", "/boot/initrd.img-9", "/usr/lib/modules/9/a.ko")
	c := changed(t, base, "boot/ boot/vmlinuz-1 boot/initrd.img-1")
	testkit.Must(t, c.switchKernel(realtime))
	wantLayer(t, c, "boot/ boot/initrd.img-1 boot/initrd.img-9! boot/vmlinuz-1 boot/vmlinuz-9! usr/ usr/lib/ usr/lib/modules/ usr/lib/modules/9!")

	c = changed(t, baseTree("/boot/vmlinuz-9", "/boot/vmlinuz-1-rt-amd64"), "")
	testkit.Must(t, c.switchKernel(realtime))
	wantLayer(t, c, "boot/ boot/vmlinuz-9!")

	for entries, want := range map[string]string{"": "brought no kernel", "boot/ boot/vmlinuz-1": "no initramfs"} {
		if err := changed(t, base, entries).switchKernel(realtime); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", entries, err, want)
		}
	}
}

func TestGeneratedKeysAreFound(t *testing.T) {
	const key = "=-----BEGIN EC PRIVATE KEY-----\n"
	c, _ := baseTree("/etc/a.key"+key, "/usr/share/doc/example"+key, "/etc/other").(*changes)
	if got := c.privateKeys(); !slices.Equal(got, []string{"/etc/a.key"}) {
		t.Errorf("found %v", got)
	}
}

func (n nothing) Lstat(name string) (tree.Node, error) { return tree.Found(n.Node(name)) }

func (n nothing) List(dir string) ([]string, error) { return n.Names(dir), nil }
