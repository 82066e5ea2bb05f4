//go:build bench

package bench_test

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// thinLink is 10 Mbit/s, in bytes.
const thinLink = 10 * mB / 8

// deltaTar returns one of the bases that `make delta-bases` made.
func (l *lab) deltaTar(name string) string {
	return filepath.Join(filepath.Dir(testkit.DebianTar(l)), "delta-"+name+".tar")
}

func (l *lab) deltaBase(name string) string { return "oci:" + l.deltaTar(name) + ".oci:13" }

// rebasing is a host on one base, and the pipeline that will move it to others.
type rebasing struct {
	pipeline
	host *rig.Host
	old  rig.Image
}

func (l *lab) newRebasing(base string) *rebasing {
	f := &rebasing{pipeline: l.newPipeline(base, usualConfigs)}
	f.old = f.image()
	f.host = rig.Installed(l.T, f.old)
	return f
}

// rebase publishes an image on another base, with no delta yet.
func (f *rebasing) rebase(base string) rig.Image {
	f.Base = base
	image := f.image()
	// The base is read from the registry from here on, as in a pipeline.
	f.Base = image.Image
	return image
}

// makeDelta measures a whole build, of which all else is cached or in the registry.
func (f *rebasing) makeDelta() sample {
	return f.lab.measure(append([]string{rig.Builder(f.lab)}, f.Args(f.configs, "--delta-from", f.old.Image)...))
}

// stage measures an update, and then drops it with its layers.
func (f *rebasing) stage(image rig.Image) func() sample {
	return func() sample {
		defer func() { f.host.Pull("apply", f.old).Want(f.lab, 0, "Unstaged") }()
		return f.lab.pull(f.host, "apply", image)
	}
}

// ostreeDeltas returns a function that measures the static delta from the old base to another. Its size counts as pulled.
func (l *lab) ostreeDeltas() func(name string) sample {
	dir := l.TempDir()
	repo := "--repo=" + dir + "/repo"
	l.run("ostree", "init", repo, "--mode=bare")
	commit := func(name string) {
		tree := l.TempDir()
		l.run("tar", "-C", tree, "--exclude", "./dev/*", "-xf", l.deltaTar(name))
		l.run("ostree", "commit", repo, "--fsync=false", "--consume", "--branch="+name, "--tree=dir="+tree)
	}
	commit("old")
	return func(name string) sample {
		commit(name)
		file := filepath.Join(dir, name+".delta")
		s := l.measure([]string{"ostree", "static-delta", "generate", repo, "--inline", "--min-fallback-size=0", "--from=old", "--to=" + name, "--filename=" + file})
		info, err := os.Stat(file)
		testkit.Must(l, err)
		s.pulled = info.Size()
		return s
	}
}

func (l *lab) delta() {
	f, ostree := l.newRebasing(l.deltaBase("old")), l.ostreeDeltas()
	for _, c := range []struct {
		name, what string
		most       float64
	}{{"ssl", "OpenSSL", 0.35}, {"new", "all security updates", 0.9}} {
		image := f.rebase(l.deltaBase(c.name))
		// The same image, in a repository that has no delta.
		plain := rig.Image{Image: strings.TrimSpace(l.run(rig.Builder(l), "promote", "--tls-verify=false", image.Image, l.repository()+":latest"))}

		title := "Make a delta, " + c.what
		made := l.compare(title, 1, contender{"hostlayer", f.makeDelta}, contender{"ostree static-delta", func() sample { return ostree(c.name) }})
		l.report.ratio(title, made[0].cpu.Seconds()/made[1].cpu.Seconds(), "the CPU time of ostree", 0.5)
		l.report.under(title, made[0].memory, "of memory", 1000*mB)

		title = "Stage by delta, " + c.what
		contenders, runs := []contender{{"hostlayer-applier", f.stage(image)}}, 1
		if c.name == "ssl" {
			contenders, runs = append(contenders, contender{"a plain pull", f.stage(plain)}), slowRuns
		}
		staged := l.compare(title, runs, contenders...)
		l.report.ratio(title, float64(staged[0].pulled)/float64(made[1].pulled), "the bytes of ostree's delta", c.most)
		l.report.under(title, staged[0].memory, "of memory", 100*mB)
		if c.name != "ssl" {
			continue
		}
		l.report.within(title, staged[0], staged[1], "a plain pull", 1.5)

		title = "The same at 10 Mbit/s"
		l.link.throttle(thinLink)
		// No plain pull is faster than its bytes pass the link, and waiting for one would take minutes.
		thin := l.compare(title, 1, contender{"hostlayer-applier", f.stage(image)},
			contender{"the link alone, for a plain pull", func() sample { return sample{wall: time.Duration(staged[1].pulled) * time.Second / thinLink} }})
		l.link.throttle(0)
		l.report.within(title, thin[0], thin[1], "a plain pull", 0.25)
	}
}

func (l *lab) scaleDelta() {
	whole, tenth := l.newRebasing(largeLayout(l.T, l.deltaTar("old"))), l.newRebasing(l.deltaBase("old"))
	large, small := whole.rebase(largeLayout(l.T, l.deltaTar("ssl"))), tenth.rebase(l.deltaBase("ssl"))

	title := "Tenfold delta, making"
	got := l.compare(title, 1, contender{"hostlayer", whole.makeDelta}, contender{"hostlayer, a tenth", tenth.makeDelta})
	l.report.within(title, got[0], got[1], "a tenth", 12)
	l.report.under(title, got[0].memory, "of memory", 1000*mB)

	title = "Tenfold delta, staging"
	got = l.compare(title, 1, contender{"hostlayer-applier", whole.stage(large)}, contender{"hostlayer-applier, a tenth", tenth.stage(small)})
	l.report.within(title, got[0], got[1], "a tenth", 12)
	l.report.under(title, got[0].memory, "of memory", 100*mB)
	var plain int
	for _, layer := range rig.Manifest(l, large).Layers[:largeLayers] {
		plain += countAmong(got[0].blobs, layer.Digest.String())
	}
	l.report.none(title, "base layer pulled whole", plain)
}
