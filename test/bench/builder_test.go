//go:build bench

package bench_test

import (
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// pipeline builds its work again and again, to one tag.
type pipeline struct {
	*rig.Pipeline
	*work
}

// newPipeline has built once, so its cache is warm and its tag exists.
func (l *lab) newPipeline(base string, configs int, flags ...string) pipeline {
	p := pipeline{rig.PipelineOn(l.T, base, l.repository()+":latest"), l.newWork(configs)}
	p.CacheDir, p.Flags = l.cache, flags
	p.image()
	return p
}

// image builds without measuring.
func (p pipeline) image() rig.Image { return rig.Built(p.lab, p.Try(p.configs)) }

func (p pipeline) warm() sample {
	p.edit()
	return p.lab.measure(append([]string{rig.Builder(p.lab)}, p.Args(p.configs)...))
}

// cold leaves p with the cache that it made.
func (p pipeline) cold() sample {
	p.CacheDir = p.lab.TempDir()
	return p.warm()
}

func (l *lab) manifest(image string) v1.Manifest {
	return rig.Decode[v1.Manifest](l, l.run("skopeo", "inspect", "--raw", "--tls-verify=false", "docker://"+image))
}

func (l *lab) warm() {
	const title = "Build and push one edit, warm"
	p, store := l.newPipeline(l.debian, usualConfigs), testkit.Scratch(l)
	buildahTo, craneTo := l.repository()+":latest", l.repository()+":latest"
	l.buildah(p.work, store, buildahTo)
	l.run(l.craneAppend(p.tar(), craneTo)...)
	got := l.compare(title, quickRuns,
		contender{"hostlayer", p.warm},
		contender{"buildah", func() sample { return l.buildah(p.work, store, buildahTo) }},
		contender{"crane append", func() sample { return l.measure(l.craneAppend(p.tar(), craneTo)) }})
	l.report.faster(title, got[0], got[1], "buildah", 8)
	l.report.within(title, got[0], got[2], "crane append", 2)
}

func (l *lab) cold() {
	const title, freshTitle = "Build and push, empty cache", "The same, index published"
	p, fresh := l.newPipeline(l.debian, usualConfigs), l.newPipeline(l.debian, usualConfigs, "--cache-repo", l.repository())
	buildahTo := l.repository() + ":latest"
	l.buildah(p.work, testkit.Scratch(l), buildahTo)
	got := l.compare(title, slowRuns,
		contender{"hostlayer", p.cold},
		contender{"hostlayer --cache-repo", fresh.cold},
		contender{"buildah", func() sample { return l.buildah(p.work, testkit.Scratch(l), buildahTo) }},
		contender{"inflating the base", l.inflate})
	l.report.within(title, got[0], got[3], "inflating the base", 2)
	l.report.under(title, l.diskUse(p.CacheDir)-l.diskUse(p.CacheDir+"/applier"), "of disk besides the applier layer", 20*mB)

	baseLayer := l.manifest(l.debian).Layers[0].Digest.String()
	if !slices.Contains(got[0].blobs, baseLayer) {
		l.Fatal("the link missed the read of the base's layer")
	}
	l.report.none(freshTitle, "base layer read", countAmong(got[1].blobs, baseLayer))
	l.report.faster(freshTitle, got[1], got[2], "buildah", 10)
}

func countAmong(items []string, wanted ...string) (count int) {
	for _, item := range items {
		if slices.Contains(wanted, item) {
			count++
		}
	}
	return count
}

func (l *lab) scaleBuild() {
	tenth, whole := l.newPipeline(l.debian, 100), l.newPipeline(l.large(), 1000)
	for _, c := range []struct {
		title string
		runs  int
		build func(pipeline) sample
	}{
		{"Tenfold build, warm", quickRuns, pipeline.warm},
		{"Tenfold build, empty cache", slowRuns, pipeline.cold},
	} {
		got := l.compare(c.title, c.runs,
			contender{"hostlayer", func() sample { return c.build(whole) }},
			contender{"hostlayer, a tenth", func() sample { return c.build(tenth) }})
		l.report.within(c.title, got[0], got[1], "a tenth", 12)
		l.report.under(c.title, got[0].memory, "of memory", 300*mB)
	}
}
