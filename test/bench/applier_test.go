//go:build bench

package bench_test

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func (l *lab) applier(host *rig.Host, args ...string) sample {
	return l.measure(append([]string{rig.Applier(l), "--sysroot", host.Sysroot}, args...))
}

func (l *lab) pull(host *rig.Host, command string, image rig.Image) sample {
	return l.applier(host, command, "--tls-verify=false", image.Image)
}

func (l *lab) stage() {
	const title = "Stage one edit in the lowest layer"
	p, disk := l.newPipeline(l.debian, usualConfigs), rig.Ext4(l, "4G")
	testkit.Must(l, os.Mkdir(disk+"/hostlayer", 0o755))
	host, ostree, image := rig.HostAt(l.T, disk+"/hostlayer"), l.newOstreeHost(disk+"/ostree"), p.image()
	l.pull(host, "install", image)
	host.Boot()
	l.skopeo(image.Image, disk+"/skopeo")
	ostree.deploy(p.work)
	settled := func(run func() sample) func() sample {
		return func() sample {
			testkit.Must(l, durable.SyncFS(disk))
			return run()
		}
	}
	got := l.compare(title, 5,
		contender{"hostlayer-applier", settled(func() sample {
			p.edit()
			image = p.image()
			defer host.Boot()
			return l.pull(host, "apply", image)
		})},
		contender{"skopeo", settled(func() sample { return l.skopeo(image.Image, disk+"/skopeo") })},
		contender{"ostree admin deploy", settled(func() sample { return ostree.deploy(p.work) })})
	l.report.within(title, got[0], got[1], "skopeo", 0.15)
	l.report.within(title, got[0], got[2], "ostree admin deploy", 0.25)
	l.report.under(title, got[0].pulled, "pulled", 100*kB)
}

func (l *lab) install() {
	const title = "First install"
	image := l.newPipeline(l.debian, usualConfigs).image()
	got := l.compare(title, slowRuns,
		contender{"hostlayer-applier", func() sample { return l.pull(rig.NewHost(l.T), "install", image) }},
		contender{"skopeo", func() sample { return l.skopeo(image.Image, testkit.Scratch(l)) }})
	l.report.within(title, got[0], got[1], "skopeo", 0.55)
}

// unpackedConfigs returns when each copy of a config's first file came to be.
func (l *lab) unpackedConfigs(host *rig.Host) map[string]syscall.Timespec {
	files, _ := filepath.Glob(host.Sysroot + "/hostlayer/storage/overlay/*/diff/etc/app-*/0.conf")
	if len(files) < usualConfigs {
		l.Fatalf("found %d config layers in the store", len(files))
	}
	made := map[string]syscall.Timespec{}
	for _, file := range files {
		var stat syscall.Stat_t
		testkit.Must(l, syscall.Stat(file, &stat))
		made[file] = stat.Ctim
	}
	return made
}

func (l *lab) rebase() {
	const title = "New base, same configs"
	p := l.newPipeline(l.debian, usualConfigs)
	host := rig.Installed(l.T, p.image())
	before := l.unpackedConfigs(host)

	update := &work{lab: l, context: l.TempDir()}
	l.write(update.files()+"/etc/systemd/system/update.service", "[Service]\nExecStart=/bin/true\n")
	p.Base = l.repository() + ":latest"
	l.run(l.craneAppend(update.tar(), p.Base)...)
	image := p.image()
	got := l.compare(title, 1, contender{"hostlayer-applier", func() sample { return l.pull(host, "apply", image) }})

	var pulled, unpacked int
	for _, layer := range image.Layers {
		pulled += countAmong(got[0].blobs, layer.Digest)
	}
	for file, made := range l.unpackedConfigs(host) {
		if before[file] != made {
			unpacked++
		}
	}
	l.report.none(title, "config layer pulled again", pulled)
	l.report.none(title, "config layer unpacked again", unpacked)
}

// scaledHost is a host that has booted once.
type scaledHost struct {
	*rig.Host
	base string
	// installing is what its install cost.
	installing sample
}

// scaledHosts returns a host with the tenfold work, and one with a tenth of that.
func (l *lab) scaledHosts() (whole, tenth *scaledHost) {
	if l.hosts == nil {
		for _, c := range []struct {
			base    string
			configs int
		}{{l.large(), 1000}, {l.debian, 100}} {
			host := &scaledHost{Host: rig.NewHost(l.suite), base: c.base}
			host.installing = l.pull(host.Host, "install", l.newPipeline(c.base, c.configs).image())
			host.Boot()
			l.hosts = append(l.hosts, host)
		}
	}
	return l.hosts[0], l.hosts[1]
}

func (l *lab) scaleInstall() {
	const title = "Tenfold install"
	whole, tenth := l.scaledHosts()
	got := l.compare(title, 1,
		contender{"hostlayer-applier", func() sample { return whole.installing }},
		contender{"hostlayer-applier, a tenth", func() sample { return tenth.installing }})
	l.report.within(title, got[0], got[1], "a tenth", 12)
	l.report.under(title, got[0].memory, "of memory", 100*mB)
}

func (l *lab) verify() {
	whole, tenth := l.scaledHosts()
	var activate, verify []contender
	for i, host := range []*scaledHost{whole, tenth} {
		p, name := l.newPipeline(host.base, usualConfigs), []string{"hostlayer-applier", "hostlayer-applier, Debian base"}[i]
		host.Update(p.image())
		activate = append(activate, contender{name, func() sample {
			p.edit()
			host.Pull("apply", p.image()).Want(l, 0)
			host.Shutdown()
			return l.applier(host.Host, "mount", host.Root.Dir)
		}})
		verify = append(verify, contender{name, func() sample { return l.applier(host.Host, "verify") }})
	}
	for _, c := range []struct {
		title      string
		contenders []contender
	}{{"First activation, large base", activate}, {"`verify`, large base", verify}} {
		got := l.compare(c.title, quickRuns, c.contenders...)
		l.report.within(c.title, got[0], got[1], "the Debian base", 2)
	}
}

func (l *lab) deep() {
	const title = "`verify --deep`"
	host := rig.Installed(l.T, l.newPipeline(l.debian, usualConfigs).image())
	list := filepath.Join(l.TempDir(), "files")
	l.write(list, l.run("find", host.Sysroot+"/hostlayer/storage", host.Sysroot+"/boot", "-type", "f", "-print0"))
	got := l.compare(title, 5,
		contender{"hostlayer-applier", func() sample { return l.applier(host, "verify", "--deep") }},
		contender{"sha256sum", func() sample { return l.measure([]string{"xargs", "-0", "-a", list, "sha256sum"}) }})
	l.report.within(title, got[0], got[1], "sha256sum", 1.5)
	l.report.under(title, got[0].memory, "of memory", 100*mB)
}
