package install

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// A label set by hand stands in for one that SELinux gives, which cannot be removed.
func TestThisMachinesLabelsStayOffTheDisk(t *testing.T) {
	testkit.NeedRealRoot(t)
	for _, program := range []string{"sfdisk", "mkfs.ext4", "mkfs.vfat", "mcopy", "debugfs"} {
		testkit.NeedProgram(t, program)
	}
	scratch, disk := t.TempDir(), t.TempDir()+"/disk?.img"
	root := sysroot.Offline(filepath.Join(scratch, rootDir))
	root.Boot = filepath.Join(scratch, bootDir)
	testkit.Must(t, os.MkdirAll(root.Boot+"/EFI", 0o755))
	names := []string{"/", "/a", "/a/b", "/a/file", "/z"}
	testkit.Must(t, os.MkdirAll(root.Dir+"/a/b", 0o755))
	testkit.Must(t, os.WriteFile(root.Dir+"/a/file", nil, 0o644))
	testkit.Must(t, os.Link(root.Dir+"/a/file", root.Dir+"/a/link"))
	testkit.Must(t, os.Symlink("a", root.Dir+"/z"))
	for _, name := range names {
		testkit.Must(t, unix.Lsetxattr(root.Dir+name, "trusted.label", []byte("tmp_t"), 0))
	}
	testkit.Must(t, unix.Lsetxattr(root.Dir+"/a/file", "trusted.own", []byte("kept"), 0))

	from, err := finish(root)
	testkit.Must(t, err)
	programs, err := findTools()
	testkit.Must(t, err)
	testkit.Must(t, programs.needFor(from))
	plan, to := newLayout(512), &target{path: disk}
	testkit.Must(t, plan.fit(to, from.onRoot, 0))
	testkit.Must(t, to.write(plan.size, func(name string) error { return programs.format(t.Context(), name, plan, from) }))

	testkit.Must(t, os.Rename(disk, scratch+"/made"))
	filesystem, listed := fmt.Sprint(scratch, "/made?offset=", plan.rootStart()), ""
	for _, name := range names {
		listed += testkit.Run(t, "debugfs", "-R", "ea_list "+name, filesystem).Want(t, 0).Stdout
	}
	if strings.Contains(listed, "tmp_t") || !strings.Contains(listed, "kept") {
		t.Errorf("the disk has these attributes:\n%s", listed)
	}
	testkit.Run(t, "fsck.ext4", "-fn", filesystem).Want(t, 0)
}
