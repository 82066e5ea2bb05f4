package ostree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// checkMerge finds what would make ostree give up at shutdown: a local file where the new /etc has a directory.
func (h *Host) checkMerge(staged adopt.Image) error {
	local := safefs.Dir(h.Root.Top)
	var conflicts []error
	err := tree.Walk(staged, "/etc", func(name string, node tree.Node) error {
		if node.Type != layers.TypeDir {
			return nil
		}
		have, err := tree.Lookup(local, name)
		if !have.Exists() || have.Type == layers.TypeDir {
			return err
		}
		shipped, err := adopt.Alike(local, adopt.Image(h.Root.Top), name)
		if err == nil && !shipped {
			conflicts = append(conflicts, fmt.Errorf("the image has a directory at %q, and ostree cannot merge this host's %s there: move it away", name, have.Type))
		}
		return err
	})
	return errors.Join(append(conflicts, err)...)
}

// checkImport finds a directory of the configs whose files an older ostree has written through the base's link.
func checkImport(staged adopt.Image, contents *layers.Contents) error {
	for _, m := range contents.Managed() {
		if m.Type != layers.TypeDir || layers.IsState(m.Path) {
			continue
		}
		if node, _ := staged.Lstat(m.Path); node.Type == layers.TypeSymlink {
			return errdefs.Errorf(errdefs.BadInput, "the image has a directory at %q, and this host has kept the base's link there, as ostree does before 2024.5: update the base first, or write to the link's target", m.Path)
		}
	}
	return nil
}

// checkAttachments finds a policy under which the tools would take every image of that repository for unsigned.
func checkAttachments(policy []byte, found registry.Attachments, img *backend.Candidate) error {
	// Skopeo goes by the name of the place that it asks, which may be any of these.
	names := img.Repositories()
	if !registry.NeedsSigstore(policy, img.Ref) || slices.ContainsFunc(names, func(name string) bool { return !found.Miss(name) }) {
		return nil
	}
	return fmt.Errorf("%s asks for a sigstore signature, which bootc and rpm-ostree look for only where they are told to: %s", registry.PolicyFile, registry.AttachmentsFix(names[0]))
}

// checkOwnAttachments is for the pull that is about to start.
func (h *Host) checkOwnAttachments(img *backend.Candidate) error {
	local, found := safefs.Dir(h.Root.Top), registry.Attachments{}
	policy, err := tree.Read(local, registry.PolicyFile)
	if err = cmp.Or(tree.IgnoreMissing(err), found.Read(local, func(string) bool { return true })); err != nil {
		return err
	}
	if err := checkAttachments(policy, found, img); err != nil {
		if !img.Request.Forced {
			return errdefs.With(errdefs.Refused, err)
		}
		// Skopeo may have settings elsewhere, as in root's home, and makes the check itself.
		h.Log.Warnf("%v", err)
	}
	return nil
}

// checkNextAttachments is for the pulls after the next boot, whose /etc has the local files over the staged image's.
func (h *Host) checkNextAttachments(staged adopt.Image, contents *layers.Contents, img *backend.Candidate) error {
	local, found, managed := safefs.Dir(h.Root.Top), registry.Attachments{}, contents.Managed()
	staysLocal := func(name string) bool {
		shipped, _ := adopt.Alike(local, adopt.Image(h.Root.Top), name)
		return !shipped && !slices.ContainsFunc(managed, func(m layers.Managed) bool { return m.Path == name })
	}
	var holder tree.FS = staged
	if staysLocal(registry.PolicyFile) {
		holder = local
	}
	policy, err := tree.Read(holder, registry.PolicyFile)
	if err = cmp.Or(tree.IgnoreMissing(err), found.Read(local, staysLocal), found.Read(staged, func(name string) bool { return !staysLocal(name) })); err != nil {
		return err
	}
	if err := checkAttachments(policy, found, img); err != nil {
		return img.RefuseSettings(err, h.Log)
	}
	return nil
}

// warnOfTimer is for a host that may rely on bootc's own updates. Where hostlayer's timer runs, a drop-in stops those.
func (h *Host) warnOfTimer() {
	const timer, dropIn = "bootc-fetch-apply-updates.timer", "/usr/lib/systemd/system/bootc-fetch-apply-updates.service.d/hostlayer.conf"
	has := func(pattern string) bool {
		found, _ := fs.Glob(os.DirFS(h.Root.Top), pattern[1:])
		return len(found) > 0
	}
	masked := func(unit string) bool {
		target, _ := os.Readlink(h.path("etc/systemd/system/" + unit))
		return target == os.DevNull
	}
	enabled := has("/etc/systemd/system/*.wants/"+timer) || has("/usr/lib/systemd/system/*.wants/"+timer)
	if enabled && !masked(timer) && !masked("bootc-fetch-apply-updates.service") && (!has(settings.UpgradeFile) || !has(dropIn)) {
		h.Log.Warnf("%s is on, and reboots into a staged image at any hour, with no drain: to prevent that, run `systemctl mask --now %[1]s`", timer)
	}
}

// explainLocalPull adds the likely cause to a failed pull of files that only root can read.
func explainLocalPull(err error, ref registry.Ref) error {
	if ref.Transport != registry.Layout && ref.Transport != registry.Archive {
		return err
	}
	closed := ""
	check := func(name string, need fs.FileMode) {
		if info, err := os.Stat(name); err == nil && info.Mode()&need == 0 {
			closed = name
		}
	}
	top, _ := filepath.Abs(ref.Name)
	top, _ = filepath.EvalSymlinks(top)
	_ = filepath.WalkDir(top, func(name string, _ fs.DirEntry, _ error) error {
		check(name, 0o004)
		return nil
	})
	for dir := top; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		check(filepath.Dir(dir), 0o001)
	}
	if closed == "" {
		return err
	}
	return fmt.Errorf("%w\nrpm-ostree, and bootc before 1.16.4 in a unit, read a local image without privilege, and %q is closed to other users: put the image where all can read it, as in /var/tmp", err, closed)
}
