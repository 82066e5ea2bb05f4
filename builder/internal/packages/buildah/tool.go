// Package buildah runs one command on an image and reads what it changed. Its
// storage is a scratch folder, so the machine's images and containers are not touched.
package buildah

import (
	"cmp"
	"errors"
	"os"
	"os/exec"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/layers"
)

// Tool is the program, and how it will run here.
type Tool struct {
	// TempDir gets the scratch folder.
	TempDir                    string
	program, driver, isolation string
}

// Find writes nothing. It follows buildah's own variables STORAGE_DRIVER and BUILDAH_ISOLATION.
func Find(tempDir string) (Tool, error) {
	program, err := exec.LookPath("buildah")
	if err != nil {
		return Tool{}, errors.New("buildah is not on the PATH")
	}
	driver := "overlay"
	// As in most CI containers. An overlay cannot be the upper layer of another.
	if stat := new(unix.Statfs_t); unix.Statfs(tempDir, stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC {
		driver = "vfs"
	}
	// chroot needs no runtime, and works inside a container.
	return Tool{tempDir, program, cmp.Or(os.Getenv("STORAGE_DRIVER"), driver), cmp.Or(os.Getenv("BUILDAH_ISOLATION"), "chroot")}, nil
}

// Needs returns the room that a base takes in TempDir: as blobs, unpacked, and
// twice more as plain tar during the commit.
func (t Tool) Needs(blobs []v1.Descriptor, unpacked []layers.LayerNeeds) layers.Usage {
	var need, stack layers.Usage
	for i, layer := range unpacked {
		need.Bytes += blobs[i].Size + 2*layer.Tar
		if stack = stack.Plus(layer.Usage); t.driver == "vfs" {
			// Each layer is a copy of all below it, and so is the container.
			need = need.Plus(stack)
		}
	}
	return need.Plus(stack)
}
