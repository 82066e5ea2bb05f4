package sysroot

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// LinksDir is in a deployment's directory. It has a short link to each layer, since mount options end at 4,096 bytes.
const LinksDir = "l"

// LayerLink returns the link to the layer of index i, from the deployment's directory.
func LayerLink(i int) string { return LinksDir + "/" + strconv.Itoa(i) }

// LinkTarget returns the text of a link to l.
func (l Layer) LinkTarget() string { return filepath.Join("../../..", l.Dir) }

// LinkLayers makes the links of d's layers. It is safe to repeat, and syncs nothing.
func (r *Root) LinkLayers(d *Deployment) error {
	for i, layer := range d.Layers {
		link, target := r.DeploymentPath(d.Number, LayerLink(i)), layer.LinkTarget()
		if current, _ := os.Readlink(link); current == target {
			continue
		}
		_ = os.Remove(link)
		if err := os.Symlink(target, link); err != nil {
			return err
		}
	}
	return nil
}

// OwnLayer returns the layer of that name in d's own directory. A first
// activation makes such layers for this host. They have no diff ID, and go with d.
func (d *Deployment) OwnLayer(name string) Layer {
	return Layer{Dir: filepath.Join("deployments", strconv.Itoa(d.Number), name)}
}

// InStore is false for a layer that OwnLayer returns.
func (l Layer) InStore() bool { return !strings.HasPrefix(l.Dir, "deployments/") }

// AsStaged returns a copy of d without its own layers.
func (d *Deployment) AsStaged() *Deployment {
	staged := *d
	staged.Layers = slices.DeleteFunc(slices.Clone(d.Layers), func(l Layer) bool { return !l.InStore() })
	return &staged
}
