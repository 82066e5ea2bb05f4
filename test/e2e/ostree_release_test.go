package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestOstreeToolsThatAreTooOld(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	one, two := pipeline.Build(appConfig("1")), pipeline.Build(appConfig("2"))
	for old, needed := range map[string]string{"bootc 0.1.14": "bootc 1.1.0", "rpm-ostree 2022.19": "rpm-ostree 2023.3"} {
		h := newOstreeHost(t, one.Image, old)
		h.Apply(two, "--force").Want(t, 2, "has "+old, "needs "+needed)
		h.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 2, "has "+old)
		h.Run("status").Want(t, 0, "CannotUpdate", "has "+old)
		h.Run("health").Want(t, 0)
		h.WantChanges()
	}
	h := newOstreeHost(t, one.Image, "bootc 0.1.9", "rpm-ostree 2024.3")
	h.Apply(two).Want(t, 0)
	h.WantChanges("rpm-ostree rebase --experimental ostree-unverified-image:docker://" + two.Image)
}

// The bootc of EL 10.0 names no stateroot, and has lost the flag for an ostree remote.
func TestOstreeWithBootcOfEL10(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Build(appConfig("1")).Image, "bootc 1.1.6", "rpm-ostree 2025.5")
	two, three := pipeline.Build(appConfig("2")), pipeline.Build(appConfig("3"))
	h.Update(two)
	h.WantChanges("bootc switch --transport registry " + two.Image)
	h.Set(func() { h.booted.signature = remoteSignature + "fedora" })
	h.Update(three)
	h.WantChanges("rpm-ostree rebase --experimental ostree-remote-image:fedora:docker://" + three.Image)
}

func TestOstreeBootcsOrderOfKernelArguments(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	const before, after = "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=512", "hugepagesz=1G hugepages=8 hugepagesz=2M hugepages=512"
	one, two := pipeline.Build(rig.KernelConfig("60-kernel", before)), pipeline.Build(rig.KernelConfig("60-kernel", after))
	for _, tools := range [][]string{{"bootc"}, {"bootc 1.1.0"}, {"bootc 1.1.6", "rpm-ostree"}} {
		h := newOstreeHost(t, pipeline.Base, tools...)
		h.Update(one)
		want := after
		if len(tools) == 1 {
			want = "hugepagesz=1G hugepagesz=2M hugepages=512 hugepages=8"
			h.Apply(two).Want(t, 2, want, "was unstaged", "--force")
			h.WantStatus("Done", one.Digest, "")
			h.Apply(two, "--force").Want(t, 0, want)
		} else {
			h.Apply(two).Want(t, 0)
		}
		if got := strings.Join(h.staged.kargs, " "); got != ownArguments+" "+want {
			t.Errorf("with %q the next boot has %q", tools, got)
		}
	}
}

// The running kernel's arguments are not those of the boot entry.
func TestOstreeKeepsArgumentsThatTheLoaderHasChanged(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	const both = `quiet dyndbg="file a.c +p" `
	h := newOstreeHost(t, pipeline.Base, "bootc", "rpm-ostree")
	h.Update(pipeline.Build(rig.KernelConfig("60-kernel", both+"console=tty0 console=ttyS0")))
	if said := h.Run("health").Want(t, 0).Stderr; strings.Contains(said, "booted without") {
		t.Errorf("health says: %s", said)
	}
	// As after an edit in the loader's menu.
	h.Root.Write("/proc/cmdline", strings.Replace(h.Root.Read("/proc/cmdline"), "quiet ", "", 1))
	h.Apply(pipeline.Build(rig.KernelConfig("60-kernel", both+"console=ttyS0 console=tty0"))).Want(t, 0)
	if got := strings.Join(h.staged.kargs, " "); got != ownArguments+" "+both+"console=ttyS0 console=tty0" {
		t.Errorf("the next boot has %q", got)
	}
}

func TestOstreeBesideBootcsTimer(t *testing.T) {
	t.Parallel()
	const timer = "bootc-fetch-apply-updates.timer"
	base := bootcBase(t, tarball.Regular("/usr/lib/systemd/system/"+timer, 0o644, []byte("[Timer]\nOnBootSec=1h\n")),
		tarball.Symlink("/usr/lib/systemd/system/default.target.wants/"+timer, "../"+timer))
	pipeline := rig.PipelineOn(t, base, testkit.Registry(t)+"/node:latest").Light()
	h := newOstreeHost(t, pipeline.Build(appConfig("1")).Image, "bootc")
	two := pipeline.Build(appConfig("2"))
	warns := func(want bool) {
		t.Helper()
		if said := h.Apply(two).Want(t, 0).Stderr; strings.Contains(said, "mask --now "+timer) != want {
			t.Errorf("apply says: %s", said)
		}
	}
	warns(true)
	h.link(unitsDir+timer, "/dev/null")
	warns(false)
	testkit.Must(t, os.Remove(h.Root.Path(unitsDir+timer)))
	h.Root.Write("/etc/hostlayer/upgrade.json", "{}")
	warns(false)
	if text := h.Root.Read("/usr/lib/systemd/system/bootc-fetch-apply-updates.service.d/hostlayer.conf"); !strings.HasSuffix(text, "[Unit]\nConditionPathExists=!/etc/hostlayer/upgrade.json\n") {
		t.Errorf("the drop-in is %q", text)
	}
}

func TestOstreeBasesOfManyLayers(t *testing.T) {
	t.Parallel()
	configs := []string{rig.FileConfig("10-a", "/etc/a", "a"), rig.FileConfig("20-b", "/etc/b", "b")}
	for depth, want := range map[int]struct {
		own  int
		note string
	}{117: {1, ""}, 118: {2, ""}, 127: {2, "Docker stops at 128"}, 304: {2, "GitLab.com at 200"}} {
		pipeline := rig.PipelineOn(t, deepBootcBase(t, depth), "oci:"+t.TempDir()+":latest").Light()
		image := rig.Built(t, pipeline.Try("--strict", "--dry-run", rig.Folder(t, configs...)))
		if len(image.Layers) != want.own || strings.Contains(image.Log, "Docker stops") != (want.note != "") || !strings.Contains(image.Log, want.note) {
			t.Errorf("on %d layers, the configs have %d: %s", depth, len(image.Layers), image.Log)
		}
	}
}

func TestOstreeTakesLongAndAccentedNamesInEtc(t *testing.T) {
	t.Parallel()
	const accented = "/etc/pki/Főtanúsítvány.pem"
	long := "/etc/" + strings.Repeat("d", 110) + "/" + strings.Repeat("f", 110)
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc 1.1.6")
	image := pipeline.Build(rig.Config("50-a", "3.4.0", fmt.Sprintf(`
		storage:
		  files: [{path: %q, contents: {source: "data:,a"}}, {path: %q, contents: {source: "data:,b"}}]
		  links: [{path: /etc/hard, target: %[2]q, hard: true}]`, accented, long)))
	if !strings.Contains(image.Log, "/etc/hard needs rpm-ostree 2024.7") || len(image.Warnings) > 0 {
		t.Errorf("the build says: %s", image.Log)
	}
	h.Update(image)
	for name, contents := range map[string]string{accented: "a", long: "b", "/etc/hard": "b"} {
		h.Root.WantFile(name, contents)
	}
}

func TestOstreeNeedsToBeToldOfSigstoreAttachments(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	key, public := keyPair(t)
	pem, err := os.ReadFile(public)
	testkit.Must(t, err)
	const settings, fix = "/etc/containers/registries.d/os.yaml", "use-sigstore-attachments: true"
	policy := rig.SignedPolicy("/etc/pki/os.pub", "")
	trust := rig.FileConfig("10-trust", "/etc/containers/policy.json", policy, "/etc/pki/os.pub", string(pem))
	build := func(configs ...string) rig.Image {
		return rig.Built(t, pipeline.Try("--sign-key", key, rig.Folder(t, configs...)))
	}
	warned := func(image rig.Image) bool {
		return slices.ContainsFunc(image.Warnings, func(text string) bool { return strings.Contains(text, fix) })
	}
	blind, told := build(trust), build(trust, rig.FileConfig("20-where", settings, "default-docker: {"+fix+"}"))
	if !warned(blind) || warned(told) {
		t.Errorf("the warnings are %q without registries.d, and %q with it", blind.Warnings, told.Warnings)
	}
	h := newOstreeHost(t, pipeline.Base, "bootc")
	h.Apply(blind).Want(t, 2, "could not update after it", fix, "was unstaged")
	h.Update(told)
	h.Apply(blind).Want(t, 2, "could not update after it")
	h.Root.Write("/etc/containers/registries.d/local.yaml", `docker: {"`+strings.TrimSuffix(pipeline.To, ":latest")+`": {`+fix+"}}")
	h.Update(blind)

	testkit.Must(t, os.Remove(h.Root.Path("/etc/containers/registries.d/local.yaml")))
	h.Set(func() {})
	h.Apply(told).Want(t, 5, fix)
	h.WantChanges()
	h.Apply(told, "--dry-run", "--force").Want(t, 0, fix)

	// The tools pull by digest, and skopeo goes by the name of the mirror that it asks.
	server, _, _ := strings.Cut(pipeline.To, "/")
	h.Root.Write("/etc/containers/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\nmirror-by-digest-only = true\n[[registry.mirror]]\nlocation = %q\n", server+"/node", server+"/copy"))
	byTag := rig.Image{Image: pipeline.To}
	h.Apply(byTag, "--dry-run").Want(t, 5, fix)
	h.Root.Write("/etc/containers/registries.d/local.yaml", `docker: {"`+server+`/copy": {`+fix+"}}")
	h.Apply(byTag, "--dry-run").Want(t, 0)
}

func TestOstreeThatWritesThroughALink(t *testing.T) {
	t.Parallel()
	base := bootcBase(t, tarball.Symlink("/usr/share/app", "../lib"))
	pipeline := rig.PipelineOn(t, base, testkit.Registry(t)+"/node:latest").Light()
	image := pipeline.Build(rig.Config("50-a", "3.4.0", "storage: {directories: [{path: /usr/share/app, overwrite: true}]}"))
	if !strings.Contains(image.Log, "needs ostree 2024.5") || len(image.Warnings) > 0 {
		t.Errorf("the build says: %s", image.Log)
	}
	h := newOstreeHost(t, base, "rpm-ostree 2023.3")
	h.Set(func() {
		h.afterImport = func(dir string) error {
			return errors.Join(os.Remove(dir+"/usr/share/app"), os.Symlink("../lib", dir+"/usr/share/app"))
		}
	})
	h.Apply(image).Want(t, 2, "/usr/share/app", "before 2024.5", "was unstaged")
	h.Set(func() { h.afterImport = nil })
	h.Apply(image).Want(t, 0)
}
