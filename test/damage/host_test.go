package damage_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"github.com/opencontainers/go-digest"

	"fmt"
	"os"
	"path"
	"regexp"
	"runtime"
	"testing"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// buildImages returns those of the rollback, the booted, a failed and the staged
// deployment, and a download. The first has a base of its own, with another kernel and other IDs.
func buildImages(t *testing.T) (refs []string) {
	loader := "/usr/lib/systemd/boot/efi/systemd-boot" + map[string]string{"amd64": "x64", "arm64": "aa64"}[runtime.GOARCH] + ".efi"
	base := func(seed byte, users ...string) string {
		files := append(rig.Accounts(100, users...),
			tarball.Regular("/usr/lib/modules/6.1.0/vmlinuz", 0o644, rig.Noise(seed, 20_000)),
			tarball.Regular("/usr/lib/modules/6.1.0/initramfs.img", 0o644, rig.Noise(seed+100, 30_000)),
			tarball.Regular(loader, 0o644, rig.Noise(0, 5000)),
			tarball.Regular("/usr/bin/program", 0o4755, rig.Noise(seed+50, 9000)),
			tarball.File{Path: "/usr/bin/twin", Type: layers.TypeHardlink, Target: "/usr/bin/program", Mode: 0o4755},
			tarball.Symlink("/usr/bin/alias", "program"),
			rig.Owned(tarball.Regular("/usr/share/owned", 0o640, []byte("of the first user")), 100, 100),
			tarball.Regular("/usr/lib/tmpfiles.d/app.conf", 0o644, []byte("z /etc/app.conf 0600 root root -\n")),
			tarball.File{Path: "/etc/motd", Type: layers.TypeAbsent},
		)
		// So many that the layer gets an index of owners.
		for i := range 60 {
			files = append(files, tarball.Regular(fmt.Sprint("/usr/share/many/", i), 0o644, fmt.Append(nil, "file ", i)))
		}
		var image smallbase.Image
		for _, files := range [][]tarball.File{tarball.WithParents(smallbase.Files(), nil), tarball.WithParents(files, nil)} {
			layer, err := tarball.Pack(files)
			testkit.Must(t, err)
			image.Layers = append(image.Layers, layer)
		}
		image.Layers = append(image.Layers, withoutParent(t))
		ref, err := image.Write(t.TempDir())
		testkit.Must(t, err)
		return ref
	}
	old, current := base(1, "ann", "bob"), base(2, "bob", "ann")
	for i, base := range []string{old, current, current, current, current} {
		name := fmt.Sprint("image", i+1)
		pipeline := rig.PipelineOn(t, base, "oci:"+t.TempDir()+":"+name).Light()
		pipeline.Build(rig.FileConfig("50-files", "/etc/app.conf", name, "/usr/share/app", name, "/var/lib/app/conf", name), rig.KernelConfig("60-args", name))
		refs = append(refs, pipeline.To)
	}
	return refs
}

// withoutParent returns a layer that lacks the entry of /root, so that a host makes one more to give back its mode.
func withoutParent(t *testing.T) tarball.Layer {
	var plain, blob bytes.Buffer
	packed := gzip.NewWriter(&blob)
	w := tar.NewWriter(io.MultiWriter(&plain, packed))
	testkit.Must(t, errors.Join(w.WriteHeader(&tar.Header{Name: "root/.hushlogin", Mode: 0o644}), w.Close(), packed.Close()))
	return tarball.Layer{Blob: blob.Bytes(), Digest: digest.FromBytes(blob.Bytes()), DiffID: digest.FromBytes(plain.Bytes())}
}

// host is mounted, and has what it looked like undamaged.
type host struct {
	*rig.Host
	t          *testing.T
	status     rig.Status
	root, disk rig.Snapshot
	// indexes holds those of owners, which a repair of their layer removes.
	indexes map[string]string
}

func newHost(t *testing.T, images []string) *host {
	h := &host{Host: rig.HostAt(t, testkit.Mount(t, "tmpfs", "")), t: t, indexes: map[string]string{}}
	h.Run("install", "--karg", "root=LABEL=root", images[0]).Want(t, 0)
	h.Boot()
	h.Run("pin").Want(t, 0)
	h.Root.Write("/etc/local", "edit")
	h.Root.Write("/var/lib/app/data", "data")
	h.Run("kargs", "--append", "quiet").Want(t, 0)
	h.Boot()
	h.Run("apply", images[1]).Want(t, 0)
	h.Boot()
	h.Run("apply", images[2]).Want(t, 0)
	h.UseUpTries()
	h.Run("apply", images[3]).Want(t, 0)
	h.Run("apply", "--download-only", images[4]).Want(t, 0)
	h.Run("verify", "--deep").Want(t, 0)
	h.status, h.root, h.disk = h.Status(), h.Root.Snapshot("/sysroot"), h.Disk().Snapshot()
	for _, name := range h.disk.Files() {
		if path.Base(name) == "owned.json" {
			h.indexes[name] = h.Disk().Read(name)
		}
	}
	return h
}

// incidental matches what a repair writes in other bytes, or leaves to be made again on demand.
var incidental = regexp.MustCompile(`^/run|/work/|\.tar-split\.gz$|/owned\.json$|\.lock$`)

func (h *host) wantUndamaged() {
	h.t.Helper()
	h.Root.Snapshot("/sysroot").Want(h.t, "the root", h.root)
	disk := h.Disk().Snapshot()
	disk.Without(incidental).Want(h.t, "the disk", h.disk.Without(incidental))
	for name, text := range h.indexes {
		h.Disk().Write(name, text)
	}
}

// bootAgain boots the same deployment, with the staged one's entry out of the loader's sight.
func (h *host) bootAgain() {
	h.t.Helper()
	const dir = "/boot/loader/entries/"
	names := h.Disk().Names(dir)
	staged := h.Disk().Path(dir + names[len(names)-1])
	testkit.Must(h.t, os.Rename(staged, staged+".away"))
	h.Boot()
	testkit.Must(h.t, os.Rename(staged+".away", staged))
}

// wantEachToBoot ends a host's cases.
func (h *host) wantEachToBoot() {
	h.t.Helper()
	h.Run("verify", "--deep").Want(h.t, 0)
	for _, name := range []string{"image4", "image2"} {
		h.Boot()
		h.Root.WantFile("/etc/app.conf", name)
		h.Root.WantFile("/etc/local", "edit")
		h.Root.WantFile("/var/lib/app/data", "data")
		h.Run("rollback").Want(h.t, 0)
	}
}
