package etcmerge

import (
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
)

// HostIDs maps the IDs of d's image to the host's, once Merge has run for d. It
// is for the image's state directories, which layerfs.Image shows as they were
// built. Give it to a clone.Copier.
func HostIDs(root *sysroot.Root, d *sysroot.Deployment) (passwd.IDMap, error) {
	return passwd.MapIDs(layerfs.Image(root, d), layerfs.Host(root, d))
}
