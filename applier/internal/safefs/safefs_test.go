package safefs_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

func own(kind layers.Type, mode uint32) tree.Node {
	return tree.Node{Type: kind, Mode: mode, UID: os.Geteuid(), GID: os.Getegid(), Target: "elsewhere"}
}

func TestEachTypeReplacesEachOther(t *testing.T) {
	kinds := []layers.Type{layers.TypeFile, layers.TypeDir, layers.TypeSymlink}
	dir, name := safefs.Dir(t.TempDir()), "/"+strings.Repeat("n", 255)
	for _, first := range kinds {
		for _, second := range kinds {
			testkit.Must(t, dir.Put(name, own(first, 0o700), strings.NewReader("first")))
			testkit.Must(t, dir.Put(name, own(second, 0o4751), strings.NewReader("second")))
			node, _ := dir.Lstat(name)
			if node.Type != second || second != layers.TypeSymlink && node.Mode != 0o4751 || len(list(t, dir, "/")) != 1 {
				t.Errorf("%s over %s gives %+v in %q", second, first, node, list(t, dir, "/"))
			}
		}
	}
}

func TestFailedWritesChangeNothing(t *testing.T) {
	dir, file := safefs.Dir(t.TempDir()), own(layers.TypeFile, 0o644)
	testkit.Must(t, dir.Put("/d", own(layers.TypeDir, 0o755), nil))
	testkit.Must(t, dir.Put("/d/f", file, strings.NewReader("old")))
	testkit.Must(t, os.Symlink("d", string(dir)+"/link"))
	for what, err := range map[string]error{
		"a failing source":        dir.Put("/d/f", file, iotest.ErrReader(unix.EIO)),
		"a full directory":        dir.Put("/d", file, nil),
		"removing that directory": dir.Remove("/d"),
		"a symlink on the way":    dir.Put("/link/f", file, nil),
		"an unclean path":         dir.Put("/d/../d/f", file, nil),
		"a relative path":         dir.Put("d/f", file, nil),
	} {
		if err == nil {
			t.Errorf("%s gives no error", what)
		}
	}
	testkit.Must(t, dir.Remove("/link/f"))
	if data, _ := dir.ReadFile("/d/f"); string(data) != "old" || !slices.Equal(list(t, dir, "/d"), []string{"f"}) {
		t.Errorf("the file holds %q, in %q", data, list(t, dir, "/d"))
	}
}

func TestOnlyRegularFilesAreRead(t *testing.T) {
	dir := safefs.Dir(t.TempDir())
	testkit.Must(t, os.WriteFile(string(dir)+"/file", nil, 0o600))
	testkit.Must(t, os.Symlink("file", string(dir)+"/link"))
	testkit.Must(t, unix.Mkfifo(string(dir)+"/fifo", 0o600))
	for _, name := range []string{"/link", "/fifo", "/"} {
		if _, err := dir.ReadFile(name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("reading %s: %v", name, err)
		}
	}
}

func TestParentSwappedForASymlinkMeanwhile(t *testing.T) {
	top, outside := t.TempDir(), t.TempDir()
	testkit.Must(t, os.Mkdir(top+"/ssh", 0o755))
	testkit.Must(t, os.Symlink(outside, top+"/other"))
	stop, stopped := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for err == nil {
			select {
			case <-stop:
				stopped <- nil
				return
			default:
				err = unix.Renameat2(unix.AT_FDCWD, top+"/ssh", unix.AT_FDCWD, top+"/other", unix.RENAME_EXCHANGE)
			}
		}
		stopped <- err
	}()
	written := 0
	for tries := 0; written < 100 && tries < 1e6; tries++ {
		if err := safefs.Dir(top).Put("/ssh/keys", own(layers.TypeFile, 0o600), nil); err == nil {
			written++
		}
	}
	close(stop)
	testkit.Must(t, <-stopped)
	if names := list(t, safefs.Dir(outside), "/"); len(names) > 0 || written == 0 {
		t.Errorf("after %d writes the link's target holds %q", written, names)
	}
}

func list(t *testing.T, dir safefs.Dir, name string) []string {
	t.Helper()
	names, err := dir.List(name)
	testkit.Must(t, err)
	return names
}
