package layerfs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
)

var names = []string{"a", "b", "c"}

func randomLayer(t *testing.T, r *rand.Rand, dir, marks string, depth int) {
	for _, name := range names {
		file, mode := filepath.Join(dir, name), 0o700|r.Uint32N(0o100)
		switch pick := r.IntN(12); {
		case pick == 0:
			testkit.Must(t, unix.Mknod(file, unix.S_IFCHR, 0))
		case pick == 1:
			testkit.Must(t, os.Symlink(names[r.IntN(len(names))], file))
		case pick == 2:
			testkit.Must(t, unix.Mkfifo(file, mode))
		case pick == 3:
			testkit.Must(t, os.WriteFile(file, []byte(file), fs.FileMode(mode)))
			testkit.Must(t, unix.Setxattr(file, "user.origin", []byte(dir), 0))
		case pick < 10 && depth > 0:
			testkit.Must(t, unix.Mkdir(file, mode))
			if pick == 4 {
				testkit.Must(t, unix.Setxattr(file, marks+".overlay.opaque", []byte("y"), 0))
			}
			randomLayer(t, r, file, marks, depth-1)
		}
	}
}

// compare checks every path that could exist, and returns how many do.
func compare(t *testing.T, view *layerfs.Stack, mount, dir string) (found int) {
	var want []string
	for _, base := range names {
		name := filepath.Join(dir, base)
		var stat unix.Stat_t
		err := unix.Lstat(mount+name, &stat)
		node, failure := tree.Lookup(view, name)
		testkit.Must(t, failure)
		ok := node.Exists()
		if ok != (err == nil) {
			t.Fatalf("%s: the view has it: %v; the kernel says: %v", name, ok, err)
		}
		if !ok {
			continue
		}
		want, found = append(want, base), found+1
		kind, text, wantText := stat.Mode&unix.S_IFMT, []byte(node.Target), []byte(nil)
		switch kind {
		case unix.S_IFDIR:
			found += compare(t, view, mount, name)
		case unix.S_IFREG:
			text, _ = view.ReadFile(name)
			wantText, err = os.ReadFile(mount + name)
		case unix.S_IFLNK:
			var target string
			target, err = os.Readlink(mount + name)
			wantText = []byte(target)
			if _, err := view.Lstat(name + "/a"); !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("the view follows the link %s", name)
			}
		}
		testkit.Must(t, err)
		kinds := map[uint32]string{unix.S_IFDIR: "dir", unix.S_IFREG: "file", unix.S_IFLNK: "symlink", unix.S_IFIFO: "other"}
		origin := make([]byte, 500)
		n, _ := unix.Lgetxattr(mount+name, "user.origin", origin)
		got := fmt.Sprintf("%s %o %q %q %d", node.Type, node.Mode, text, node.Xattrs["user.origin"], len(node.Xattrs))
		if want := fmt.Sprintf("%s %o %q %q %d", kinds[kind], stat.Mode&0o7777, wantText, origin[:max(n, 0)], min(max(n, 0), 1)); got != want {
			t.Fatalf("%s: the view has %s, the kernel %s", name, got, want)
		}
	}
	if got, err := view.List(dir); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%s: the view lists %q, the kernel %q", dir, got, want)
	}
	return found
}

func TestViewAgreesWithTheKernel(t *testing.T) {
	testkit.NeedRealRoot(t)
	found := 0
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, scratch := rand.New(rand.NewPCG(seed, 0)), testkit.Scratch(t)
			marks, options := "trusted", ""
			if seed%2 == 1 {
				marks, options = "user", "userxattr,"
			}
			dirs := make([]string, 2+r.IntN(4))
			for i := range dirs {
				dirs[i] = filepath.Join(scratch, fmt.Sprint(i))
				testkit.Must(t, os.Mkdir(dirs[i], 0o755))
				randomLayer(t, r, dirs[i], marks, 3)
			}
			view, mount := layerfs.View(dirs...), filepath.Join(scratch, "mount")
			slices.Reverse(dirs)
			testkit.Must(t, os.Mkdir(mount, 0o755))
			testkit.Must(t, unix.Mount("overlay", mount, "overlay", unix.MS_RDONLY, options+"lowerdir="+strings.Join(dirs, ":")))
			found += compare(t, view, mount, "/")
		})
	}
	if found < 600 {
		t.Errorf("only %d paths were compared", found)
	}
}

func TestNoPathLeadsOutOfTheLayers(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t, os.MkdirAll(dir+"/layer/d", 0o755))
	testkit.Must(t, os.WriteFile(dir+"/outside", nil, 0o644))
	testkit.Must(t, os.Symlink(dir, dir+"/layer/link"))
	view := layerfs.View(dir + "/layer")
	for _, name := range []string{"/../outside", "/d/../../outside", "/link/outside", "../outside"} {
		_, direct := view.ReadFile(name)
		_, resolved := tree.Read(view, name)
		if !errors.Is(direct, fs.ErrNotExist) || !errors.Is(resolved, fs.ErrNotExist) {
			t.Errorf("%s: got %v and %v", name, direct, resolved)
		}
	}
}

func TestAnUnreadableLayerIsNotEmpty(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t, os.MkdirAll(dir+"/low/etc", 0o755))
	testkit.Must(t, os.Symlink("high", dir+"/high"))
	views := []*layerfs.Stack{layerfs.View(dir+"/low", dir+"/high"), layerfs.View(dir+"/low").Cover("/etc", dir+"/high/etc")}
	for _, view := range views {
		_, errStat := view.Lstat("/etc/a")
		_, errList := view.List("/etc")
		_, errRead := view.ReadFile("/etc/a")
		_, errLocate := view.Locate("/etc/a")
		_, errSources := view.Sources("/etc")
		for i, err := range []error{errStat, errList, errRead, errLocate, errSources} {
			if !errors.Is(err, unix.ELOOP) {
				t.Errorf("call %d: %v", i, err)
			}
		}
	}
	testkit.Must(t, errors.Join(os.Remove(dir+"/high"), os.MkdirAll(dir+"/high/etc/a", 0o755)))
	for _, view := range views {
		if _, err := view.Lstat("/etc/a"); err != nil {
			t.Errorf("the failure outlasts its cause: %v", err)
		}
	}
}

// Views share what they have read of directories that are old enough.
func TestANewViewSeesWhatChangedInAnOldDirectory(t *testing.T) {
	t.Parallel()
	low, high := t.TempDir(), t.TempDir()
	testkit.Must(t, errors.Join(os.Mkdir(low+"/d", 0o755), os.Mkdir(high+"/d", 0o755), os.WriteFile(low+"/d/a", nil, 0o644)))
	time.Sleep(2100 * time.Millisecond)
	want := []string{"a"}
	for _, name := range []string{"b", "c", "d"} {
		if got, err := layerfs.View(low, high).List("/d"); err != nil || !slices.Equal(got, want) {
			t.Fatalf("the view has %q (%v), want %q", got, err, want)
		}
		if got, err := layerfs.View(low+"/d", high+"/d").List("/"); err != nil || !slices.Equal(got, want) {
			t.Fatalf("the view's top has %q (%v), want %q", got, err, want)
		}
		testkit.Must(t, os.WriteFile(high+"/d/"+name, nil, 0o644))
		want = append(want, name)
	}
}
