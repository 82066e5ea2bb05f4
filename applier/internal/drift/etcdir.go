package drift

import (
	"github.com/hostlayer/hostlayer/applier/internal/beneath"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
)

// EtcDir returns where to write to d's /etc: its mount, or else its upper directory.
func EtcDir(root *sysroot.Root, d *sysroot.Deployment) (beneath.Dir, error) {
	host, err := native(root, d)
	if err != nil {
		return "", err
	}
	return host.Etc, nil
}
