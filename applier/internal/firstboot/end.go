package firstboot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
)

// end closes the first boot for good, unless the booted deployment may yet be rolled back.
func (j Job) end(p *progress, at Position, outcome Outcome, reached Target) (Outcome, Target, error) {
	if !at.Proven {
		return Pending, reached, nil
	}
	// From here on the seed is not read, so a secret that is half erased is never written.
	p.Reached, p.Seeded = reached, nil
	if err := p.save(); err != nil {
		return "", reached, err
	}
	return outcome, reached, j.finish(p)
}

// finish renames the record last, since that keeps the units from running again.
func (j Job) finish(p *progress) error {
	if p.finished {
		return nil
	}
	entries, err := listSecrets(j.Places.Boot)
	for _, entry := range entries {
		if errErase := erase(entry.path); errErase != nil {
			err = errors.Join(err, errErase)
		} else {
			j.Log.Infof("erased %q, since the first boot is over", entry.path)
		}
	}
	if err != nil {
		j.Log.Warnf("the seed's secrets are still on the boot partition, so remove them yourself: %v", err)
	}
	return durable.Rename(filepath.Join(p.dir, progressFile), filepath.Join(p.dir, doneFile))
}

// warnOfSecrets is for a first boot that has no image to end with.
func (j Job) warnOfSecrets() {
	// Reading the seed has reported any error already.
	entries, _ := listSecrets(j.Places.Boot)
	for _, entry := range entries {
		j.Log.Warnf("%q stays unencrypted on the boot partition until an image is named: write one, even the one that runs, to /etc/pivot/image-pullspec, and run hostlayer-applier firstboot", entry.path)
	}
}

// listSecrets returns what the end of a first boot erases.
func listSecrets(boot string) ([]seedEntry, error) {
	entries, err := listPartition(boot)
	return slices.DeleteFunc(entries, func(e seedEntry) bool { return !e.isSecret() || !e.isBelow(boot) }), err
}

// keySetting matches a key or a password in systemd's or NetworkManager's settings.
var keySetting = regexp.MustCompile(`(?im)^\s*(PrivateKey|PresharedKey|Key|Password|PIN|psk)\s*=`)

// isSecret also holds for a copy that an editor has left, or saved under a longer name.
func (e seedEntry) isSecret() bool {
	if name := fold(e.name); e.folder == "secrets" || strings.Contains(name, "auth.json") || strings.Contains(name, ".nmconnection") {
		return true
	}
	if info, err := os.Lstat(e.path); e.folder != "network" || err != nil || !info.Mode().IsRegular() || info.Size() > maxSeedFile {
		return false
	}
	contents, _ := textOf(os.ReadFile(e.path))
	return keySetting.MatchString(contents)
}

// isBelow is false where an offline host's seed is a symlink to somebody's own copy.
func (e seedEntry) isBelow(boot string) bool {
	top, errTop := filepath.EvalSymlinks(boot)
	dir, err := filepath.EvalSymlinks(filepath.Dir(e.path))
	return errTop == nil && err == nil && strings.HasPrefix(dir, top+"/")
}

// erase overwrites before it removes, since FAT would leave the bytes where they are.
func erase(top string) error {
	err := filepath.Walk(top, func(name string, info fs.FileInfo, err error) error {
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		file, err := os.OpenFile(name, os.O_WRONLY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		_, err = file.Write(make([]byte, min(info.Size(), maxSeedFile)))
		return errors.Join(err, file.Sync(), file.Close())
	})
	return errors.Join(err, os.RemoveAll(top), durable.SyncDir(filepath.Dir(top)))
}
