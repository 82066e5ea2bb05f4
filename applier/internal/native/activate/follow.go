package activate

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/basestate"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/derived"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// baseState returns the job of giving files.Dest what is new in d's base.
func baseState(root *sysroot.Root, d *sysroot.Deployment, files *statefiles.Job) (*basestate.Job, error) {
	ids, err := etcmerge.HostIDs(root, d)
	job := &basestate.Job{Files: files, Image: layerfs.Image(root, d), IDs: ids}
	// Damage to the deployment before may not fail this one.
	previous, errBooted := root.Booted()
	if errBooted != nil || previous != nil && previous.Number == d.Number {
		number, _ := root.LastHealthy(d.Number)
		previous, _ = root.Deployment(number)
		previous = cmp.Or(previous, d)
	}
	if previous != nil {
		job.Previous, job.Seeded = layerfs.Image(root, previous), previous.Number == 1 && string(files.Dest) == files.Early
	}
	return job, err
}

// ShowDatabases binds the package database of d, which is mounted at top. A host runs without that.
func ShowDatabases(root *sysroot.Root, d *sysroot.Deployment, top string, log *notice.Log) {
	image := layerfs.Image(root, d)
	contents, err := layers.ReadContents(image.ReadFile)
	if err == nil {
		err = basestate.BindDatabases(image, contents, top)
	}
	if err != nil {
		log.Warnf("the package database may describe another image: %v", err)
	}
}

// touchUsr makes /usr newer than it has been in any deployment, also in a
// rollback. That is what ConditionNeedsUpdate= goes by, for /etc and for /var.
func touchUsr(root *sysroot.Root, d *sysroot.Deployment) error {
	usr, err := coverUsr(root, d, layerfs.Image(root, d))
	if usr == "" || err != nil {
		return err
	}
	stamp, err := root.NextStamp()
	return cmp.Or(err, os.Chtimes(usr, stamp, stamp), durable.SyncDir(usr))
}

// coverUsr gives the skeleton an empty /usr like the image's, whose time is then d's own.
func coverUsr(root *sysroot.Root, d *sysroot.Deployment, image *layerfs.Stack) (string, error) {
	usr := root.DeploymentPath(d.Number, skeletonDir, "usr")
	if node, err := tree.Lookup(image, "/usr"); node.Type != layers.TypeDir {
		return "", err
	}
	model, err := image.Locate("/usr")
	if err = cmp.Or(err, os.MkdirAll(usr, 0o755)); err != nil {
		return "", err
	}
	return usr, clone.Metadata(model, usr)
}

// FollowNeeds is what d's first activation takes for derived files and for what
// is new in its state directories, on a host that has booted, or else is new.
func FollowNeeds(root *sysroot.Root, booted, d *sysroot.Deployment, contents *layers.Contents) (layers.Usage, error) {
	upper := layerfs.Upper(root, cmp.Or(booted, d))
	same := booted != nil && sameBase(booted, d, contents) && basestate.HasRecord(root.StatePath("/"))
	if same && !derived.TouchesInputs(contents, upper) {
		// FollowEstimate has covered the little that there is, and most updates are spared the reading.
		return layers.Usage{}, nil
	}
	plan, err := derived.Survey(root.LayerDirs(d), upper, contents)
	if err != nil || booted == nil || same {
		return plan.Needs, err
	}
	files, errFiles := StateFiles(root, d, root.StatePath("/"), nil)
	job, err := baseState(root, d, files)
	if err = cmp.Or(errFiles, err); err != nil {
		return layers.Usage{}, err
	}
	added, err := job.Needs()
	return plan.Needs.Plus(added), err
}

// sameBase reports whether d, which has those contents, adds only configs to layers that booted has.
func sameBase(booted, d *sysroot.Deployment, contents *layers.Contents) bool {
	image := disruption.Image{Contents: contents, Layers: d.DiffIDs}
	return image.Described() && !slices.ContainsFunc(d.DiffIDs[:contents.Summary.Stack.Base], func(id string) bool { return !slices.Contains(booted.DiffIDs, id) })
}

// FollowEstimate is FollowNeeds before the pull, for an image whose state
// directories hold seed. newBase says that those may be others than booted's.
func FollowEstimate(root *sysroot.Root, booted *sysroot.Deployment, seed layers.Usage, newBase bool) (need layers.Usage) {
	if newBase || !basestate.HasRecord(root.StatePath("/")) {
		need = basestate.RecordNeeds(seed.Inodes)
	}
	if booted == nil {
		return need
	}
	add := func(to *layers.Usage, fsys tree.FS, dir string) {
		// The check after the pull reports what cannot be read.
		_ = tree.Walk(fsys, dir, func(_ string, node tree.Node) error {
			*to = to.Plus(basestate.Cost(node))
			return nil
		})
	}
	var made layers.Usage
	if add(&made, layerfs.View(filepath.Dir(layerfs.Derived(root, booted))), "/"); made.Inodes > 0 {
		need = need.Plus(made).Plus(derived.Overhead)
	}
	if !newBase {
		return need
	}
	var had layers.Usage
	for _, dir := range layers.StateRoots() {
		add(&had, layerfs.Image(root, booted), dir)
	}
	return need.Plus(layers.Usage{Bytes: max(0, seed.Bytes-had.Bytes), Inodes: max(0, seed.Inodes-had.Inodes)})
}
