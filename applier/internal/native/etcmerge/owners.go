package etcmerge

import (
	"errors"
	"os"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/reown"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

// OwnersLayer names the layer, in a deployment's directory, of the paths whose owners have other IDs on this host.
const OwnersLayer = "owners"

// addOwners makes that layer and its link, and adds it to d, right above the image's. The caller syncs and writes d.
func addOwners(root *sysroot.Root, d *sysroot.Deployment, layer *reown.Layer) error {
	own := d.OwnLayer(OwnersLayer)
	if err := layer.Write(root.Path(own.Dir)); err != nil {
		return err
	}
	d.Layers = slices.Insert(slices.Clone(d.Layers), len(d.AsStaged().Layers), own)
	return root.LinkLayers(d)
}

// removeOwners undoes an earlier try. The record goes first, so it never names a layer that is not whole.
func removeOwners(root *sysroot.Root, d *sysroot.Deployment) error {
	own := d.OwnLayer(OwnersLayer)
	d.Layers = slices.DeleteFunc(slices.Clone(d.Layers), func(layer sysroot.Layer) bool { return layer == own })
	recorded, err := root.Deployment(d.Number)
	if err == nil && slices.Contains(recorded.Layers, own) {
		err = root.WriteDeployment(d)
	}
	if err != nil {
		return err
	}
	_ = os.Remove(root.DeploymentPath(d.Number, sysroot.LayerLink(len(d.Layers))))
	return errors.Join(os.RemoveAll(root.Path(own.Dir)), root.LinkLayers(d))
}
