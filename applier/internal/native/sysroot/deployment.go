package sysroot

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/applier/internal/host"
)

const deploymentFile = "deployment.json"

// Deployment is one image, made ready to boot. Once it is written, only its name and its own layers change.
type Deployment struct {
	Format int `json:"format"`
	// Number rises with each deployment of a host.
	Number int `json:"number"`
	// Image is the reference that was asked for, and Digest what it resolved to.
	Image  string `json:"image"`
	Digest string `json:"digest"`
	// IndexDigest is that of the index from which the image was picked, if any.
	IndexDigest string `json:"indexDigest,omitempty"`
	// Layers run from the lowest to the highest.
	Layers []Layer `json:"layers"`
	// DiffIDs are as the image lists them: with repeats, and without a layer of the host's.
	DiffIDs []string `json:"diffIDs,omitempty"`
	// KernelArguments are the image's own.
	KernelArguments []string `json:"kernelArguments,omitempty"`
	// Kernel names the directory of kernel and initramfs on the boot partition.
	// Deployments with identical ones share it. It is empty without a boot loader.
	Kernel string `json:"kernel,omitempty"`
}

// Layer is an unpacked layer in the store.
type Layer struct {
	DiffID string `json:"diffID"`
	// Dir is relative to hostlayer's directory, so the root may move.
	Dir string `json:"dir"`
}

// LayerDirs returns the absolute directories of d's layers, from the lowest to the highest.
func (r *Root) LayerDirs(d *Deployment) []string {
	dirs := make([]string, len(d.Layers))
	for i, layer := range d.Layers {
		dirs[i] = r.Path(layer.Dir)
	}
	return dirs
}

// RecordPath returns the file that describes deployment n.
func (r *Root) RecordPath(n int) string { return r.DeploymentPath(n, deploymentFile) }

// Deployment reads deployment n.
func (r *Root) Deployment(n int) (*Deployment, error) {
	var d Deployment
	if err := host.ReadWithCopy(r.RecordPath(n), &d); err != nil {
		return nil, err
	}
	if d.Number != n || len(d.Layers) == 0 {
		return nil, &host.DamageError{Path: r.RecordPath(n), Problem: "it does not describe this deployment"}
	}
	return &d, nil
}

// WriteDeployment writes d into its directory, which must exist.
func (r *Root) WriteDeployment(d *Deployment) error {
	d.Format = host.FormatVersion
	return host.WriteWithCopy(r.RecordPath(d.Number), d)
}

// DeploymentNumbers lists the directories of deployments in rising order, the unfinished too.
func (r *Root) DeploymentNumbers() ([]int, error) { return numbersIn(r.Path("deployments")) }

func numbersIn(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil && n > 0 {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}
