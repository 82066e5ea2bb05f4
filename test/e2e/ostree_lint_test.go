package e2e_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/bootc"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// lintTree is an unpacked image.
type lintTree string

func (r lintTree) mode(name string) (fs.FileMode, bool) {
	info, err := os.Lstat(string(r) + name)
	if err != nil {
		return 0, false
	}
	return info.Mode().Type(), true
}

func (r lintTree) isDir(name string) bool {
	mode, _ := r.mode(name)
	return mode.IsDir()
}

// text joins the files that match a pattern.
func (r lintTree) text(pattern string) (text string) {
	files, _ := filepath.Glob(string(r) + pattern)
	for _, file := range files {
		data, _ := os.ReadFile(file)
		text += string(data)
	}
	return text
}

// holds reports whether anything below dir matches.
func (r lintTree) holds(dir string, match func(name string, info fs.FileInfo) bool) (found bool) {
	_ = filepath.Walk(string(r)+dir, func(file string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(file, string(r))
		found = found || err == nil && name != dir && match(name, info)
		return nil
	})
	return found
}

// declared reports whether a line of a tmpfiles.d or sysusers.d file has one of the types, and the name.
func declared(text, types, name string) bool {
	return slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
		fields := strings.Fields(line)
		return len(fields) > 1 && strings.Contains(types, fields[0][:1]) && strings.Trim(fields[1], `"`) == name
	})
}

func anything(string, fs.FileInfo) bool { return true }

// bootcLints restates the rules of `bootc container lint`. Each comes with a file that breaks it.
var bootcLints = map[string]struct {
	spoiler   string
	complains func(r lintTree) bool
}{
	"var-run": {"/var/run", func(r lintTree) bool {
		mode, there := r.mode("/var/run")
		return there && mode != fs.ModeSymlink
	}},
	"etc-usretc": {"/usr/etc/a", func(r lintTree) bool { return r.isDir("/etc") && r.isDir("/usr/etc") }},
	"bootc-kargs": {"/usr/lib/bootc/kargs.d/a.toml", func(r lintTree) bool {
		_, err := bootc.KernelArguments(string(r))
		return err != nil
	}},
	"kernel": {"/usr/lib/modules/7/vmlinuz", func(r lintTree) bool {
		kernels, _ := filepath.Glob(string(r) + "/usr/lib/modules/*/vmlinuz")
		return len(kernels) > 1
	}},
	"utf8": {"/etc/\xff", func(r lintTree) bool {
		return r.holds("", func(name string, _ fs.FileInfo) bool {
			target, _ := os.Readlink(string(r) + name)
			return !utf8.ValidString(name) || !utf8.ValidString(target)
		})
	}},
	"api-base-directories": {"/proc", func(r lintTree) bool {
		return slices.ContainsFunc([]string{"/dev", "/proc", "/sys", "/run", "/tmp", "/var"}, func(dir string) bool { return !r.isDir(dir) })
	}},
	"baseimage-root": {"/ostree", func(r lintTree) bool {
		target, _ := os.Readlink(string(r) + "/ostree")
		return !r.isDir("/sysroot") || target != "sysroot/ostree"
	}},
	"baseimage-composefs": {"/usr/lib/ostree/prepare-root.conf", func(r lintTree) bool {
		return !strings.Contains(r.text("/usr/lib/ostree/prepare-root.conf"), "[composefs]\nenabled = true")
	}},
	"buildah-injected": {"/etc/resolv.conf", func(r lintTree) bool {
		return slices.ContainsFunc([]string{"/etc/hostname", "/etc/resolv.conf"}, func(name string) bool {
			mode, there := r.mode(name)
			return there && mode.IsRegular() && r.text(name) == ""
		})
	}},
	"var-log": {"/var/log/a", func(r lintTree) bool {
		return r.holds("/var/log", func(_ string, info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Size() > 0 })
	}},
	"var-tmpfiles": {"/var/lib/a/b", func(r lintTree) bool {
		return r.holds("/var", func(name string, _ fs.FileInfo) bool {
			return !declared(r.text("/usr/lib/tmpfiles.d/*.conf"), "dDfL", name)
		})
	}},
	"sysusers": {"/etc/passwd", func(r lintTree) bool {
		for file, types := range map[string]string{"/etc/passwd": "u", "/etc/group": "ug"} {
			for line := range strings.Lines(r.text(file)) {
				if name, _, _ := strings.Cut(line, ":"); !declared(r.text("/usr/lib/sysusers.d/*.conf"), types, name) {
					return true
				}
			}
		}
		return false
	}},
	"nonempty-boot": {"/boot/a", func(r lintTree) bool {
		return !r.isDir("/boot") || r.holds("/boot", func(name string, _ fs.FileInfo) bool { return !strings.HasPrefix(name, "/boot/EFI") })
	}},
	"nonempty-run-tmp": {"/run/a", func(r lintTree) bool { return r.holds("/run", anything) || r.holds("/tmp", anything) }},
}

func spoilerText(rule string) string {
	if rule == "buildah-injected" {
		return ""
	}
	return "spoiled"
}

func unpackForLint(t *testing.T, image string) lintTree {
	t.Helper()
	dir := t.TempDir()
	img, err := importImage(t.Context(), image, "", dir)
	testkit.Must(t, err)
	if labels := img.Config.Config.Labels; labels["containers.bootc"] != "1" {
		t.Errorf("the labels are %v", labels)
	}
	return lintTree(dir)
}

func (r lintTree) complaints() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(bootcLints)), func(rule string) bool { return !bootcLints[rule].complains(r) })
}

func TestLayersPassEveryBootcLint(t *testing.T) {
	t.Parallel()
	image := bootcPipeline(t).Build(
		rig.FileConfig("10-files", "/etc/a", "a", "/lib/modprobe.d/a.conf", "a", "/var/log/app/seed", "log", "/usr/local/bin/a", "a", "/opt/a/b", "b", "/root/.vimrc", "c"),
		rig.UnitConfig("20-unit", "app.service", smallbase.Service),
		rig.KernelConfig("30-kernel", "nosmt", `a="b c"`, `d=\e`),
		rig.Config("40-more", "3.4.0", `
			passwd:
			  groups: [{name: operators}]
			  users: [{name: core, groups: [wheel, operators], sshAuthorizedKeys: [ssh-ed25519 AAAA]}]
			storage:
			  directories: [{path: /var/lib/app}]
			  links: [{path: /etc/hard, target: /etc/a, hard: true}, {path: /etc/motd.copy, target: /etc/motd, hard: true}, {path: /etc/soft, target: a}]
			systemd:
			  units: [{name: chronyd.service, mask: true}]`))
	root := unpackForLint(t, image.Image)
	if rules := root.complaints(); len(rules) > 0 {
		t.Errorf("bootc would complain of %q", rules)
	}
	if args, _ := bootc.KernelArguments(string(root)); !slices.Equal(args, []string{"nosmt", `a="b c"`, `d=\e`}) {
		t.Errorf("bootc would read the kernel arguments %q", args)
	}
	for link, target := range map[string]string{"/lib": "usr/lib", "/usr/local": "../var/usrlocal", "/opt": "var/opt", "/home": "var/home", "/root": "var/roothome"} {
		rig.TreeAt(t, string(root)).WantLink(link, target)
	}
	for rule, lint := range bootcLints {
		spoiled := rig.TreeAt(t, string(unpackForLint(t, image.Image)))
		testkit.Must(t, os.RemoveAll(spoiled.Path(lint.spoiler)))
		if spoiled.Write(lint.spoiler, spoilerText(rule)); !lint.complains(lintTree(spoiled.Dir)) {
			t.Errorf("the rule %s misses %q, so its silence proves nothing", rule, lint.spoiler)
		}
	}
}

// A config that aims at a rule is refused, or warned of, or delivered in a way that keeps the rule.
func TestNoConfigBreaksABootcLintInSilence(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	sound := pipeline.Build(rig.FileConfig("50-a",
		"/usr/lib/modules/6.1.0/vmlinuz", "another kernel", "/usr/lib/bootc/kargs.d/a.toml", "kargs = ['a']\nmatch-architectures = ['x86_64']\n"))
	if len(sound.Warnings) > 0 {
		t.Errorf("a sound config draws %q", sound.Warnings)
	}
	for _, text := range []string{"", "kargs = 'a'", "kargs = []\nother = 1"} {
		pipeline.Try(rig.Folder(t, rig.FileConfig("50-a", "/usr/lib/bootc/kargs.d/a.toml", text))).Want(t, 2, "kernelArguments")
	}
	for rule, lint := range bootcLints {
		result := pipeline.Try(rig.Folder(t, rig.FileConfig("50-a", lint.spoiler, spoilerText(rule))))
		if result.Code != 0 {
			result.Want(t, 2, "50-a")
			continue
		}
		image := rig.Built(t, result)
		warned := slices.ContainsFunc(image.Warnings, func(warning string) bool { return strings.Contains(warning, lint.spoiler) })
		if rules := unpackForLint(t, image.Image).complaints(); len(rules) > 0 && !warned {
			t.Errorf("a file at %q breaks %q, with the warnings %q", lint.spoiler, rules, image.Warnings)
		}
	}
}
