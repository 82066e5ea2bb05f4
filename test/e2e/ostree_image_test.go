package e2e_test

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// bootcBase writes the small base in the shape of CoreOS. Its tools are links to where a boot puts the stand-ins.
func bootcBase(t *testing.T, changed ...tarball.File) string {
	t.Helper()
	return deepBootcBase(t, 1, changed...)
}

func deepBootcBase(t *testing.T, depth int, changed ...tarball.File) string {
	t.Helper()
	changed = append([]tarball.File{
		tarball.Symlink("/home", "var/home"), tarball.Symlink("/root", "var/roothome"), tarball.Symlink("/srv", "var/srv"),
		tarball.Symlink("/mnt", "var/mnt"), tarball.Symlink("/opt", "var/opt"), tarball.Symlink("/usr/local", "../var/usrlocal"),
		tarball.Symlink("/var/run", "../run"), tarball.Symlink("/ostree", "sysroot/ostree"),
		tarball.Regular("/usr/lib/ostree/prepare-root.conf", 0o644, []byte("[composefs]\nenabled = true\n")),
		tarball.Regular("/usr/lib/sysusers.d/base.conf", 0o644, []byte("u root 0\ng wheel 10\n")),
		tarball.Regular("/usr/lib/tmpfiles.d/base.conf", 0o644, []byte("d /var/lib\nL /var/run\n")),
	}, changed...)
	for _, program := range standIns {
		changed = append(changed, tarball.Symlink("/usr/bin/"+program, "/run/stand-ins/"+program))
	}
	files := slices.DeleteFunc(smallbase.Files(), func(old tarball.File) bool {
		return old.Path == "/usr/local/bin" || slices.ContainsFunc(changed, func(f tarball.File) bool { return f.Path == old.Path })
	})
	var stack []tarball.Layer
	for files = append(files, changed...); len(stack) < depth; files = []tarball.File{tarball.Regular(fmt.Sprint("/usr/share/chunk", len(stack)), 0o644, nil)} {
		layer, err := tarball.Pack(tarball.WithParents(files, nil))
		testkit.Must(t, err)
		stack = append(stack, layer)
	}
	base, err := smallbase.Image{Layers: stack, Labels: map[string]string{"containers.bootc": "1"}}.Write(t.TempDir())
	testkit.Must(t, err)
	return base
}

func bootcPipeline(t *testing.T) *rig.Pipeline {
	t.Helper()
	return rig.PipelineOn(t, bootcBase(t), testkit.Registry(t)+"/node:latest").Light()
}

// importImage unpacks an image by the rules of bootc's importer, and fails where that would.
func importImage(ctx context.Context, name, authFile, dir string) (*registry.Image, error) {
	ref, err := registry.Parse(name)
	if err != nil {
		return nil, err
	}
	img, err := registry.Open(ctx, ref, registry.Options{Insecure: true, AuthFile: authFile, Attempts: 1})
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(img.Manifest.Layers) && err == nil; i++ {
		err = img.ReadLayer(ctx, i, func(layer io.Reader) error { return importLayer(tar.NewReader(layer), dir) })
	}
	return img, errors.Join(err, img.Close())
}

func importLayer(layer *tar.Reader, dir string) error {
	files := map[string]bool{}
	for {
		head, err := layer.Next()
		if err != nil {
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if !utf8.ValidString(head.Name+head.Linkname) || slices.Contains(strings.Split(head.Name, "/"), "..") {
			return fmt.Errorf("the name or target of %q cannot be imported", head.Name)
		}
		// So it is from bootc 1.1.3 to 1.14, and rpm-ostree 2024.9 to 2026.2.
		if strings.HasPrefix(head.PAXRecords["path"], "etc/") || head.Typeflag == tar.TypeLink && strings.HasPrefix(head.PAXRecords["linkpath"], "etc/") {
			return fmt.Errorf("a PAX record keeps %q in etc, and the tree contains both /etc and /usr/etc", head.Name)
		}
		name := filepath.Join(dir, head.Name)
		if hidden, whiteout := strings.CutPrefix(filepath.Base(name), ".wh."); whiteout {
			if err := os.RemoveAll(filepath.Join(filepath.Dir(name), hidden)); err != nil {
				return err
			}
			continue
		}
		// A directory that exists keeps its mode and owner. Any other node is replaced.
		if old, err := os.Lstat(name); err == nil && old.IsDir() && head.Typeflag == tar.TypeDir {
			continue
		}
		if err := errors.Join(os.RemoveAll(name), importEntry(head, layer, dir, files)); err != nil {
			return err
		}
	}
}

// importEntry makes one node. files holds the regular files of the same layer.
func importEntry(head *tar.Header, contents io.Reader, dir string, files map[string]bool) (err error) {
	name := filepath.Join(dir, head.Name)
	switch target := filepath.Join(dir, head.Linkname); {
	case head.Typeflag == tar.TypeDir:
		err = os.Mkdir(name, 0o700)
	case head.Typeflag == tar.TypeSymlink:
		err = os.Symlink(head.Linkname, name)
	case head.Typeflag == tar.TypeLink && files[target]:
		return os.Link(target, name)
	case head.Typeflag == tar.TypeReg:
		data, readErr := io.ReadAll(contents)
		files[name], err = true, errors.Join(readErr, os.WriteFile(name, data, 0o600))
	default:
		return fmt.Errorf("%s is a device, a FIFO or a hard link to no file of its layer", head.Name)
	}
	if err == nil && testkit.HasOwners() {
		err = os.Lchown(name, head.Uid, head.Gid)
	}
	if err == nil && head.FileInfo().Mode()&fs.ModeSymlink == 0 {
		err = unix.Chmod(name, uint32(head.Mode))
	}
	return err
}
