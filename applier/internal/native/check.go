package native

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/basestate"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// check finds all damage but that to the files in layers. Unless deep, it reads no large file.
func (s *state) check(unusable error, deep bool) (found []finding) {
	found = s.checkRecords(deep)
	if unusable != nil {
		found = append(found, finding{DamageError: host.DamageAt("", unusable)})
	}
	for _, d := range s.deployments() {
		found = append(found, s.checkDeployment(d, deep)...)
	}
	if len(s.entries) == 0 {
		found = append(found, finding{DamageError: &host.DamageError{Path: s.partition.Dir, Problem: "it has no boot entry of this host, or is not mounted"}})
		if !deep {
			return found
		}
	}
	return append(found, s.checkPartition(deep)...)
}

// checkRecord checks a record and its copy. remake is for when neither is sound.
func checkRecord(name string, needed, deep bool, remake func() error, loss string) []finding {
	damage, ofCopy := host.CheckDocument(name), host.CheckDocument(name+host.CopySuffix)
	there, _ := host.Exists(name)
	switch {
	case damage == nil && deep && host.CheckCopy(name) != nil:
		return []finding{{DamageError: ofCopy, fix: func() error { return host.RefreshCopy(name) }}}
	case damage == nil, !there && !needed && ofCopy != nil:
		return nil
	case ofCopy == nil:
		return []finding{{DamageError: damage, fix: func() error { return host.RestoreDocument(name) }}}
	}
	return []finding{{DamageError: damage, fix: remake, detail: loss}}
}

const setAside = "nothing else has what it said, so it is set aside in hostlayer/" + sysroot.AsideDir

// checkRecordsIn checks the records of a directory that a host may do without, whichever command keeps them.
func (s *state) checkRecordsIn(dir string, deep bool, except ...string) (found []finding) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := filepath.Join(dir, strings.TrimSuffix(entry.Name(), host.CopySuffix))
		if filepath.Ext(name) != ".json" || slices.Contains(except, name) {
			continue
		}
		except = append(except, name)
		remove := func() error {
			return cmp.Or(durable.Remove(name+host.CopySuffix), tree.IgnoreMissing(s.root.SetAside(name)))
		}
		found = append(found, checkRecord(name, false, deep && name != s.root.Path(downloadFile), remove, setAside)...)
	}
	return found
}

func (s *state) checkRecords(deep bool) []finding {
	found := checkRecord(s.root.SettingsPath(), true, deep, func() error {
		settings, err := (&Host{Root: s.root}).salvageSettings(fs.ErrNotExist)
		if err != nil {
			return errors.New("no boot entry is left that has the host's kernel arguments: write them to the file, as in {\"format\": 1, \"kernelArguments\": [\"root=/dev/sda2\"]}")
		}
		return s.root.WriteSettings(settings)
	}, "its kernel arguments are taken from a boot entry")
	found = append(found, s.checkRecordsIn(s.root.Path(), deep, s.root.SettingsPath(), s.root.Path(foundFile))...)
	if number, lost, _ := s.root.BootedNumber(); lost {
		problem := &host.DamageError{Path: s.root.BootedPath(), Problem: "it is missing, or names no deployment"}
		found = append(found, finding{DamageError: problem, fix: func() error {
			if number == 0 {
				return durable.Remove(s.root.BootedPath())
			}
			return s.root.SetBooted(number)
		}})
	}
	// These are machine state, which may be missing, and which the next activation starts anew.
	for _, ledger := range []string{statefiles.LedgerPath, passwd.LedgerPath, basestate.RecordPath} {
		if name := s.root.StatePath(ledger); deep {
			found = append(found, checkRecord(name, false, false, func() error { return s.root.SetAside(name) }, setAside)...)
		}
	}
	if damage := store.New(s.root).CheckIndex(); damage != nil && deep {
		found = append(found, finding{DamageError: damage, fix: store.New(s.root).DropDamagedIndex})
	}
	return found
}

// initProgram returns the file in d's layers that its init is another name of.
func (s *state) initProgram(d *sysroot.Deployment) (string, error) {
	image := layerfs.Image(s.root, d)
	resolved, errResolve := tree.Resolve(image, layers.InitPath)
	program, err := image.Locate(resolved)
	return program, cmp.Or(errResolve, err)
}

// withInits adds to the damage in a layer the deployments' own names for its init.
func (s *state) withInits(all []*host.DamageError) []*host.DamageError {
	for _, d := range s.deployments() {
		program, _ := s.initProgram(d.Deployment)
		init := s.root.DeploymentPath(d.Number, sysroot.InitFile)
		if i := slices.IndexFunc(all, func(damage *host.DamageError) bool { return damage.Path == program }); i >= 0 && store.SameFile(init, program) == nil {
			all = append(all, &host.DamageError{Path: init, Problem: all[i].Problem})
		}
	}
	return all
}

// linkInit makes a hard link, which takes no space, and keeps the kernel's command line short.
func (s *state) linkInit(d *sysroot.Deployment) error {
	program, err := s.initProgram(d)
	if err != nil {
		return err
	}
	name := s.root.DeploymentPath(d.Number, sysroot.InitFile)
	return store.Relink(program, name, name+durable.TempSuffix)
}

func (s *state) checkDeploymentRecords(d *slot, deep bool) []finding {
	record := s.root.RecordPath(d.Number)
	found := checkRecord(record, true, deep, func() error { return s.root.WriteDeployment(d.Deployment) }, "it is put together from the deployment's links and its boot entry")
	if marked, err := s.root.Healthy(d.Number); d.healthy && !marked {
		found = append(found, finding{DamageError: host.DamageAt(s.root.HealthyPath(d.Number), cmp.Or(err, fs.ErrNotExist)), fix: func() error { return s.root.SetHealthy(d.Number) }})
	}
	for _, name := range []string{pinnedFile, pinnedFile + host.CopySuffix} {
		name = s.root.DeploymentPath(d.Number, name)
		if _, err := os.Lstat(name); d.pinned && err != nil && (deep || filepath.Base(name) == pinnedFile) {
			found = append(found, finding{DamageError: host.DamageAt(name, err), fix: func() error { return durable.WriteFile(name, nil, 0o600) }})
		}
	}
	return append(found, s.checkRecordsIn(s.root.DeploymentPath(d.Number), deep, record)...)
}

// checkDeployment checks what d needs on the root filesystem.
func (s *state) checkDeployment(d *slot, deep bool) []finding {
	found := s.checkDeploymentRecords(d, deep)
	whole := true
	for _, layer := range d.AsStaged().Layers {
		if _, err := os.Lstat(s.root.Path(layer.Dir)); err != nil {
			found, whole = append(found, finding{DamageError: host.DamageAt(s.root.Path(layer.Dir), err)}), false
		}
	}
	if !whole {
		// All else is judged by the image.
		return found
	}
	init := s.root.DeploymentPath(d.Number, sysroot.InitFile)
	program, _ := s.initProgram(d.Deployment)
	if err := store.SameFile(init, program); err != nil {
		found = append(found, finding{DamageError: host.DamageAt(init, err), fix: func() error { return s.linkInit(d.Deployment) }})
	}
	for _, name := range activate.Missing(s.root, d.Deployment) {
		problem := &host.DamageError{Path: name, Problem: "it is missing, or not as it was made"}
		detail := ""
		if tree.Within(name, s.root.StatePath("/")) {
			detail = "it is machine state, and is now empty: restore what it held from a backup"
		}
		found = append(found, finding{DamageError: problem, detail: detail, fix: func() error { return activate.Restore(s.root, d.Deployment) }})
	}
	if _, err := os.Lstat(layerfs.Upper(s.root, d.Deployment)); err != nil && d == s.booted {
		found = append(found, finding{DamageError: host.DamageAt(layerfs.Upper(s.root, d.Deployment), err), fix: func() error {
			return errors.New("it held the local changes in /etc, which nothing can make again: restore them from a backup, or roll back to a deployment that has its own")
		}})
	}
	if _, err := os.Lstat(s.ownersDir(d.Deployment)); deep || err != nil && len(d.Layers) > len(d.AsStaged().Layers) {
		found = append(found, s.checkOwnFiles(d.Deployment)...)
	}
	return found
}

func (s *state) checkKernel(d *sysroot.Deployment, deep bool) (found []finding) {
	if d.Kernel == "" || slices.Contains(s.soundKernels, d.Kernel) {
		return nil
	}
	model, _ := findKernel(layerfs.Image(s.root, d))
	needs := max(0, model.Size()-s.partition.Stored(d.Kernel).Size())
	for _, damage := range s.partition.CheckKernel(d.Kernel, model, deep) {
		found = append(found, finding{DamageError: damage, onBoot: needs, fix: func() error { return s.partition.RestoreKernel(d.Kernel, model) }})
		needs = 0
	}
	if deep && found == nil {
		s.soundKernels = append(s.soundKernels, d.Kernel)
	}
	return found
}

// checkEntry follows checkKernel, since an entry names the files that are there.
func (s *state) checkEntry(d *slot, deep bool) []finding {
	entry := d.entry
	if d.lost && entry.Version == 0 {
		entry.Version = s.nextVersion()
	}
	damage := s.partition.CheckEntry(entry, d.Deployment, deep)
	if damage == nil {
		return nil
	}
	return []finding{{DamageError: damage, onBoot: host.Block, fix: func() error {
		if len(s.checkKernel(d.Deployment, true)) > 0 {
			return errors.New("its kernel is damaged")
		}
		settings, _, err := s.settingsOf(d.Number)
		if err == nil {
			err = s.partition.Write(entry, settings, d.Deployment)
		}
		if err != nil {
			return err
		}
		d.entry, d.lost = entry, false
		s.noteEntry(entry, d.healthy)
		return nil
	}}}
}

// checkPartition has the booted deployment first, and the loader before that, so a repair that is cut off leaves the right one to boot.
func (s *state) checkPartition(deep bool) (found []finding) {
	var images []tree.FS
	for _, d := range s.deployments() {
		images = append(images, layerfs.Image(s.root, d.Deployment))
	}
	if s.loader.StartsKernel() {
		for _, fix := range s.partition.CheckLoader(images, deep) {
			found = append(found, finding{DamageError: fix.DamageError, onBoot: int64(len(fix.Data)), fix: func() error { return s.partition.Apply(fix) }})
		}
	}
	var kernels []string
	for _, d := range s.deployments() {
		if !slices.Contains(kernels, d.Kernel) {
			found, kernels = append(found, s.checkKernel(d.Deployment, deep)...), append(kernels, d.Kernel)
		}
		found = append(found, s.checkEntry(d, deep)...)
	}
	for _, entry := range s.entries {
		if s.slot(entry.Deployment) == nil && !entry.Bad() {
			found = append(found, finding{
				DamageError: &host.DamageError{Path: s.root.DeploymentPath(entry.Deployment), Problem: "it is missing"},
				fix:         func() error { return s.partition.Remove(entry) }, detail: "the deployment is lost, so its boot entry is removed",
			})
		}
	}
	return found
}
