//go:build bench

package bench_test

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// imageTest times only `buildah run`: its container is there already, while hostlayer pulls a new edit each time.
func (l *lab) imageTest() {
	const (
		title  = "Test one edit, warm"
		sysctl = "/etc/sysctl.d/90-app.conf"
		rules  = "/etc/udev/rules.d/90-app.rules"
	)
	p, store := l.newPipeline(l.debian, usualConfigs), testkit.Scratch(l)
	settings := []string{"/etc/ssh/sshd_config.d/app.conf", "PermitRootLogin no\n", sysctl, "vm.swappiness = 10\n", rules, `KERNEL=="sda", MODE="0600"` + "\n"}
	l.write(filepath.Join(p.configs, "settings.yaml"), rig.FileConfig("settings", settings...))
	for file := range slices.Chunk(settings, 2) {
		l.write(p.files()+file[0], file[1])
	}
	validators := strings.Join([]string{
		"systemd-analyze verify --man=no --generators=yes " + strings.Join(p.units, " "),
		"/lib/systemd/systemd-sysctl --prefix=/hostlayer " + sysctl,
		"systemd-sysusers", "udevadm verify --no-style --no-summary " + rules,
		"mkdir -p /run/sshd", "ssh-keygen -q -t ecdsa -N '' -f /run/$$.key", "/usr/sbin/sshd -t -h /run/$$.key", "rm /run/$$.key",
	}, " && ")
	policy := filepath.Join(p.context, "policy.json")
	l.write(policy, `{"default":[{"type":"insecureAcceptAnything"}]}`)
	buildah := func(args ...string) []string {
		return slices.Concat([]string{testkit.NeedProgram(l, "buildah"), "--root", store + "/root", "--runroot", store + "/run", "--storage-driver", "overlay"}, args)
	}

	image := p.image().Image
	ours := func() []string {
		return []string{rig.Builder(l), "test", "--tls-verify=false", "--cache-dir", l.cache, image}
	}
	container := strings.TrimSpace(l.run(buildah("from", "--quiet", "--tls-verify=false", "--signature-policy", policy,
		"--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096", l.debian)...))
	// Buildah 1.28 cannot mount the image's 54 layers on every kernel, so it gets the same files in one.
	l.run(buildah("copy", container, p.files(), "/")...)
	if output := l.run(ours()...); !strings.Contains(output, "4 passed, 0 failed, 0 skipped") {
		l.Fatalf("these are not the validators that buildah runs:\n%s", output)
	}
	got := l.compare(title, quickRuns,
		contender{"hostlayer", func() sample {
			p.edit()
			image = p.image().Image
			return l.measure(ours())
		}},
		contender{"buildah run", func() sample {
			return l.measure(buildah("run", "--isolation", "chroot", "--network", "host", container, "sh", "-c", validators))
		}})
	l.report.within(title, got[0], got[1], "buildah run", 1)
}
