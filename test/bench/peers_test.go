//go:build bench

package bench_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// buildah builds the work with the store in dir, and pushes it.
func (l *lab) buildah(w *work, dir, to string) sample {
	policy := filepath.Join(w.context, "policy.json")
	l.write(policy, `{"default":[{"type":"insecureAcceptAnything"}]}`)
	l.write(filepath.Join(w.context, "Containerfile"), w.containerfile(l.debian))
	buildah := []string{testkit.NeedProgram(l, "buildah"), "--root", dir + "/root", "--runroot", dir + "/run", "--storage-driver", "overlay"}
	common := []string{"--quiet", "--tls-verify=false", "--signature-policy", policy}
	return l.measure(
		slices.Concat(buildah, []string{"build"}, common, []string{
			"--isolation", "chroot", "--network", "host", "--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096", "--tag", to, w.context,
		}),
		slices.Concat(buildah, []string{"push"}, common, []string{to}))
}

func (l *lab) craneAppend(archive, to string) []string {
	return []string{testkit.NeedProgram(l, "crane"), "append", "--insecure", "--base", l.debian, "--new_layer", archive, "--new_tag", to}
}

// skopeo pulls an image into the container store in dir.
func (l *lab) skopeo(image, dir string) sample {
	return l.measure([]string{
		testkit.NeedProgram(l, "skopeo"), "--insecure-policy", "copy", "--quiet", "--src-tls-verify=false",
		"docker://" + image, "containers-storage:[overlay@" + dir + "/root+" + dir + "/run]localhost/node:latest",
	})
}

// inflate decompresses the base's layer from a file, with the library that hostlayer uses.
func (l *lab) inflate() sample {
	blob, err := os.Open(testkit.DebianTar(l) + ".oci/blobs/sha256/" + l.manifest(l.debian).Layers[0].Digest.Encoded())
	testkit.Must(l, err)
	start := time.Now()
	plain, err := gzip.NewReader(blob)
	testkit.Must(l, err)
	_, err = io.Copy(io.Discard, plain)
	testkit.Must(l, err)
	took := time.Since(start)
	testkit.Must(l, blob.Close())
	return sample{wall: took}
}

// ostreeHost has the Debian tree, in ostree's layout, as its branch "base".
type ostreeHost struct {
	lab           *lab
	sysroot, repo string
}

// newOstreeHost needs a filesystem of its own, since a deploy freezes the one that holds /boot.
func (l *lab) newOstreeHost(sysroot string) ostreeHost {
	// Otherwise deployments are immutable, and cannot be removed.
	l.Setenv("OSTREE_SYSROOT_DEBUG", "mutable-deployments")
	h := ostreeHost{l, sysroot, "--repo=" + sysroot + "/ostree/repo"}
	testkit.Must(l, os.Mkdir(sysroot, 0o755))
	l.run("ostree", "admin", "init-fs", "--modern", sysroot)
	l.run("ostree", "admin", "os-init", "--sysroot", sysroot, "debian")
	l.run("ostree", "config", h.repo, "set", "sysroot.bootloader", "none")

	tree := l.TempDir()
	l.run("tar", "-C", tree, "--exclude", "./dev/*", "-xf", testkit.DebianTar(l))
	modules, _ := filepath.Glob(tree + "/usr/lib/modules/*")
	if len(modules) != 1 {
		l.Fatalf("the base has the kernels %q", modules)
	}
	version := filepath.Base(modules[0])
	testkit.Must(l, os.Rename(tree+"/boot/vmlinuz-"+version, modules[0]+"/vmlinuz"))
	testkit.Must(l, os.Rename(tree+"/boot/initrd.img-"+version, modules[0]+"/initramfs.img"))
	testkit.Must(l, os.Rename(tree+"/etc", tree+"/usr/etc"))
	l.run("ostree", "commit", h.repo, "--fsync=false", "--branch=base", "--tree=dir="+tree)
	return h
}

// deploy measures the deployment alone: the commit stands for a pull, which is left out.
func (h ostreeHost) deploy(w *work) sample {
	tree := h.lab.TempDir()
	h.lab.run("cp", "-a", w.files(), tree+"/usr")
	h.lab.run("ostree", "commit", h.repo, "--branch=node", "--tree=ref=base", "--tree=dir="+tree)
	return h.lab.measure([]string{"ostree", "admin", "deploy", "--sysroot", h.sysroot, "--os=debian", "node"})
}
