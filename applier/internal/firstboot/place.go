package firstboot

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// seed writes the files that are new or changed in the seed. So a fixed seed
// takes effect, and an unchanged one never undoes a local edit.
func (j Job) seed(p *progress) ([]string, error) {
	written := []string{}
	files, err := j.readSeed()
	if err != nil {
		return nil, err
	}
	if j.Places.Etc == "" {
		if len(files) > 0 {
			j.Log.Infof("the host has no /etc before it has booted, so the seed waits until then")
		}
		return written, nil
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		sum := fmt.Sprintf("%x", sha256.Sum256(file.data))
		if p.Seeded[name] == sum {
			continue
		}
		if j.Places.Managed[name] {
			j.Log.Warnf("the seed's %s is not written, since the booted image manages that path", name)
			continue
		}
		if err := j.place(name, file); err != nil {
			return nil, fmt.Errorf("write the seed's %s: %w", name, err)
		}
		p.Seeded[name], written = sum, append(written, name)
	}
	if len(written) == 0 {
		return written, nil
	}
	return written, p.save()
}

func (j Job) place(name string, file seedFile) error {
	if err := j.makeDir(path.Dir(name)); err != nil {
		return err
	}
	if err := j.Places.Etc.Put(drift.InEtc(name), safefs.Own(layers.TypeFile, file.mode), bytes.NewReader(file.data)); err != nil {
		return err
	}
	// Systemd read the old name when it started.
	if name == hostnameFile && j.SetHostname != nil {
		if err := j.SetHostname(bytes.TrimSpace(file.data)); err != nil {
			j.Log.Warnf("the hostname takes effect at the next boot: %v", err)
		}
	}
	return nil
}

// makeDir copies a directory that the host already shows, since Etc may be the
// upper half of an overlay.
func (j Job) makeDir(dir string) error {
	if node, err := tree.Lookup(j.Places.Etc, drift.InEtc(dir)); err != nil || dir == "/etc" || node.Type == layers.TypeDir {
		return err
	}
	if err := j.makeDir(path.Dir(dir)); err != nil {
		return err
	}
	node, err := tree.Lookup(j.Places.Files, dir)
	switch shown := node.Exists(); {
	case err != nil:
		return err
	case shown && node.Type != layers.TypeDir:
		return fmt.Errorf("%s is not a directory: make it one in the image", dir)
	case !shown && dir == secretsDir:
		node = safefs.Own(layers.TypeDir, 0o700)
	case !shown:
		node = safefs.Own(layers.TypeDir, 0o755)
	}
	return j.Places.Etc.Put(drift.InEtc(dir), node, nil)
}
