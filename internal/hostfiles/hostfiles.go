// Package hostfiles is the content of the applier layer: the two host programs
// and their units. The builder appends that layer, and the applier stacks the
// same one on an image that lacks it.
package hostfiles

import (
	"embed"
	"io/fs"
	"path"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const unitDir = "/usr/lib/systemd/system"

//go:embed units
var unitFiles embed.FS

// pulledInBy lists the links that start the units. They are below /usr, where
// no preset and no `systemctl disable` reaches.
var pulledInBy = map[string][]string{
	"hostlayer-adopt.service":       {"sysinit.target.wants"},
	"hostlayer-seed.service":        {"sysinit.target.wants"},
	"hostlayer-baseline.service":    {"multi-user.target.wants"},
	"hostlayer-firstboot.service":   {"multi-user.target.wants"},
	"hostlayer-health.service":      {"sysinit.target.wants", "boot-complete.target.requires"},
	"hostlayer-ssh-keygen.service":  {"multi-user.target.wants"},
	"hostlayer-state-files.service": {"sysinit.target.wants"},
	"hostlayer-next-root.service":   {"soft-reboot.target.wants"},
	"hostlayer-upgrade.timer":       {"timers.target.wants"},
	"hostlayer-verify-deep.timer":   {"timers.target.wants"},
	"hostlayer-verify.timer":        {"timers.target.wants"},
}

// Files returns the layer's entries, resolved through the symlinks of base and
// with the parents that base has.
func (p Programs) Files(base tree.FS) ([]tarball.File, error) {
	files := []tarball.File{
		tarball.Regular(layers.ApplierPath, 0o755, p.Applier),
		tarball.Regular(layers.InitPath, 0o755, p.Init),
	}
	err := fs.WalkDir(unitFiles, "units", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name := strings.TrimPrefix(file, "units/")
		text, err := unitFiles.ReadFile(file)
		files = append(files, tarball.Regular(path.Join(unitDir, name), 0o644, text))
		for _, dir := range pulledInBy[name] {
			files = append(files, tarball.Symlink(path.Join(unitDir, dir, name), "../"+name))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for i := range files {
		if files[i].Path, err = tree.ResolveParent(base, files[i].Path); err != nil {
			return nil, err
		}
	}
	return tarball.ReadParents(files, base)
}

// KnowsPins reports whether the applier of an image keeps pinned deployments and downloads. That of release 0.1 does not.
func KnowsPins(image tree.FS) bool {
	_, node, err := tree.Stat(image, unitDir+"/hostlayer-baseline.service")
	return node.Exists() || err != nil
}
