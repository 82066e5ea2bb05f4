package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

type reviewedChange struct{ Path, Change string }

type reviewed struct {
	To       struct{ Digest string }
	Changes  []reviewedChange
	Action   string
	Parts    []string
	Download struct{ Bytes, Layers int64 }
}

// softRebootUnits is a layer that makes the small base's systemd a recent one.
func softRebootUnits() []tarball.File {
	return []tarball.File{
		tarball.Regular("/usr/lib/systemd/system/soft-reboot.target", 0o644, []byte("[Unit]\n")),
		tarball.Regular("/usr/lib/systemd/system/systemd-soft-reboot.service", 0o644, []byte("[Unit]\n")),
	}
}

func review(t *testing.T, args ...string) testkit.Result {
	t.Helper()
	return testkit.Run(t, rig.Builder(t), append(args, "--tls-verify=false")...)
}

// diffConfigs compares an image with configs, with the pipeline's cache and applier.
func diffConfigs(t *testing.T, p *rig.Pipeline, image rig.Image, args ...string) testkit.Result {
	t.Helper()
	return review(t, slices.Concat([]string{"diff", image.Image, "--cache-dir", p.CacheDir}, rig.Override(p.Flags, args))...)
}

func TestDiffAndInspectReadNoBaseLayer(t *testing.T) {
	t.Parallel()
	var downloads rig.Spoiler
	p := rig.PipelineOn(t, rig.SmallBase(t, softRebootUnits()), testkit.Registry(t, downloads.Wrap)+"/node:latest").Light()
	account := func(shell, hash, key string) string {
		return rig.Config("40-core", "3.4.0", "passwd:\n  users:\n    - {name: core, shell: "+shell+", passwordHash: "+hash+", sshAuthorizedKeys: [ssh-ed25519 "+key+"]}")
	}
	private := func(text string) string {
		return rig.Config("30-private", "3.4.0", `storage:
  files:
    - {path: /etc/token, mode: 0600, contents: {source: "data:,`+text+`"}}
    - {path: /root/note, mode: 0644, contents: {source: "data:,`+text+`"}}`)
	}
	same := rig.FileConfig("10-same", "/etc/same", "same\n", "/etc/app.conf", "overridden\n")
	one := p.Build(same, rig.FileConfig("20-app", "/etc/app.conf", "a\nb\n", "/etc/old", "old\n"), private("SECRET1"), account("/bin/sh", "SECRET2", "SECRET3"))
	next := rig.Folder(t, same, rig.FileConfig("20-app", "/etc/app.conf", "a\nc\n", "/var/lib/new", "new\n"), private("SECRET4"), account("/bin/zsh", "SECRET5", "SECRET6"),
		rig.UnitConfig("50-web", "web.service", smallbase.Service), rig.KernelConfig("60-args", "quiet"))
	two := rig.Built(t, p.Try(next))
	before, after := rig.Manifest(t, one).Layers, rig.Manifest(t, two).Layers
	downloads.Spoil("", 0, nil)

	images := review(t, "diff", one.Image, two.Image, "--json").Want(t, 0)
	if got := downloads.Downloads(one.Layers[0].Digest); got != 1 {
		t.Errorf("the layer that both images have was read %d times", got)
	}
	got := rig.Decode[reviewed](t, images.Stdout)
	want := []reviewedChange{
		{"/etc/app.conf", "changed"}, {"/etc/old", "removed"}, {"/etc/passwd", "changed"}, {"/etc/shadow", "changed"},
		{"/etc/systemd/system/multi-user.target.wants/web.service", "added"}, {"/etc/systemd/system/web.service", "added"},
		{"/etc/token", "changed"}, {"/home/core/.ssh/authorized_keys", "changed"}, {"/root/note", "changed"}, {"/var/lib/new", "added"},
	}
	var bytes int64
	for _, layer := range after[4:] {
		bytes += layer.Size
	}
	if !slices.Equal(got.Changes, want) || got.Action != "reboot" || got.Download.Bytes != bytes || len(got.Parts) > 0 {
		t.Errorf("want a download of %d, got %+v", bytes, got)
	}
	text := review(t, "diff", one.Image, two.Image, "--exit-code").Want(t, 3, "action: reboot", "the kernel arguments change", "added   quiet",
		"--- a/etc/app.conf\n+++ b/etc/app.conf\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n", "+new\n", "-old\n", "not world-readable",
		"added   web.service (now enabled)", "changed core (password; shell: /bin/sh => /bin/zsh; SSH keys)")
	if configs := diffConfigs(t, p, one, next).Want(t, 0); configs.Stdout != text.Stdout {
		t.Errorf("the configs give:\n%s\nand their image:\n%s", configs.Stdout, text.Stdout)
	}
	if got := rig.Decode[reviewed](t, diffConfigs(t, p, two, next, "--json", "--exit-code").Want(t, 0).Stdout); got.To.Digest != two.Digest || got.Action != "none" {
		t.Errorf("an image against its own configs: %+v", got)
	}
	comment := review(t, "diff", one.Image, two.Image, "--format", "markdown").Want(t, 0, "Action: **reboot**", "```diff\n--- a/etc/app.conf")
	overview := review(t, "inspect", two.Image).Want(t, 0, "config 20-app", "kernel: 6.1.0", "  quiet\n", "web.service (enabled; in 50-web)", "/etc/app.conf (20-app, overrides 10-same)")
	if all := images.Stdout + text.Stdout + comment.Stdout + overview.Stdout; strings.Contains(all, "SECRET") {
		t.Errorf("a secret shows:\n%s", all)
	}
	// The first three are the base's two and the applier's.
	for i, layer := range before[:3] {
		if count := downloads.Downloads(layer.Digest.String()); count > 0 {
			t.Errorf("layer %d was read %d times", i, count)
		}
	}

	// With no cache the base is indexed, and only once.
	p.CacheDir = t.TempDir()
	diffConfigs(t, p, one, next).Want(t, 0)
	diffConfigs(t, p, one, next).Want(t, 0)
	if count := downloads.Downloads(before[0].Digest.String()); count != 1 {
		t.Errorf("two runs on a new cache read the base %d times", count)
	}
	diffConfigs(t, p, one, next, "--cache-limit", "0").Want(t, 0)
	if left := rig.TreeAt(t, p.CacheDir).Names("index"); len(left) > 0 {
		t.Errorf("past its limit the cache holds %q", left)
	}

	// A fresh runner with the build's cache repository does not read it at all.
	registry, _, _ := strings.Cut(p.To, "/")
	p.Flags = append(p.Flags, "--cache-repo", registry+"/cache")
	rig.Built(t, p.Try(next))
	p.CacheDir = t.TempDir()
	diffConfigs(t, p, one, next).Want(t, 0)
	if count := downloads.Downloads(before[0].Digest.String()); count != 1 {
		t.Errorf("with --cache-repo the base was read %d more times", count-1)
	}
}

func TestDiffNamesTheLightestAction(t *testing.T) {
	t.Parallel()
	p := rig.NewPipeline(t, softRebootUnits()).Light()
	policy := rig.DisruptionPolicy("files:\n  - {path: /etc/chrony.conf, actions: [{type: Restart, restart: {serviceName: chronyd.service}}]}")
	files := func(chrony, other string) string {
		return rig.FileConfig("50-files", "/etc/chrony.conf", chrony, "/etc/other", other)
	}
	one := p.Build(files("1", "1"), policy)
	review(t, "inspect", one.Image).Want(t, 0, "/etc/chrony.conf: Restart chronyd.service")
	diff := func(args ...string) testkit.Result { return diffConfigs(t, p, one, append(args, "--exit-code")...) }
	same := rig.Folder(t, files("1", "1"), policy)

	diff(same).Want(t, 0, "no changes\naction: none\ndownload: 0 B")
	diff(rig.Folder(t, files("2", "1"), policy)).Want(t, 3, "action: live", "Steps:\n  restart chronyd.service\n", "in 1 layer\n")
	diff(rig.Folder(t, files("2", "2"), policy)).Want(t, 3, "action: soft-reboot", "no policy covers /etc/other")
	diff(rig.Folder(t, files("1", "1"))).Want(t, 3, "changes to policy\naction: none")
	diff(rig.Folder(t, files("1", "1"), policy, rig.Config("60-key", "3.4.0", "passwd: {users: [{name: core, sshAuthorizedKeys: [ssh-ed25519 A]}]}"))).
		Want(t, 3, "action: live", "added   core")
	diff(rig.Folder(t, files("1", "1"), rig.FileConfig("60-own", "/lib/modules/6.1.0/initramfs.img", "own"), rig.DisruptionPolicy("files: [{path: /, actions: [{type: None}]}]"))).
		Want(t, 3, "action: reboot", "the initramfs changes")

	withFile := func(name string) string {
		return rig.SmallBase(t, softRebootUnits(), []tarball.File{tarball.Regular(name, 0o644, []byte("new"))})
	}
	diff(same, "--base", withFile("/usr/bin/tool")).Want(t, 3, "changes to base\naction: soft-reboot")
	diff(same, "--base", withFile("/usr/lib/modules/6.2.0/vmlinuz")).Want(t, 3, "action: reboot", "kernel: 6.1.0 => 6.2.0")
	diff(same, "--base", rig.SmallBase(t)).Want(t, 3, "action: reboot", "systemd 254")
	diff(rig.Folder(t, files("1", "1")+"  osImageURL: "+withFile("/usr/bin/tool")+"\n", policy), "--strict").Want(t, 3, "changes to base\n")

	programs := rig.TreeAt(t, p.Flags[len(p.Flags)-1])
	programs.Write("linux-"+runtime.GOARCH+"/hostlayer-applier", rig.EmptyProgram(t, runtime.GOARCH)+"newer")
	diff(same).Want(t, 3, "applier only\naction: soft-reboot")
	diff(same, "--json").Want(t, 3, `"applierOnly": true`, `"changes": []`)
}

func TestReviewOfImagesWithoutApplierOrRecords(t *testing.T) {
	t.Parallel()
	p := rig.PipelineOn(t, rig.SmallBase(t), "oci:"+t.TempDir()+":node")
	p.Flags = []string{"--no-applier"}
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a\n"))
	image := rig.Built(t, p.Try(configs))
	review(t, "diff", image.Image, configs, "--cache-dir", p.CacheDir, "--exit-code").Want(t, 0, "no changes")

	review(t, "diff", p.Base, image.Image).Want(t, 0, "changes to 1 path\naction: reboot", "the first image has no hostlayer records", "added   /etc/a")
	diffConfigs(t, p, rig.Image{Image: p.Base}, configs, "--json").Want(t, 0, image.Digest)
	review(t, "diff", p.Base, p.Base, "--exit-code").Want(t, 0, "no changes")
	review(t, "diff", p.Base, rig.SmallBase(t, softRebootUnits()), "--exit-code").Want(t, 3, "changes to base\naction: reboot")
	review(t, "inspect", p.Base, "--json").Want(t, 0, `"role": "base"`, `"paths": []`)
	review(t, "inspect", p.Base, "/etc/motd").Want(t, 2, "did not build")

	review(t, "diff", image.Image).Want(t, 2, "another image or the configs")
	review(t, "diff", configs, image.Image).Want(t, 2, "name the image first")
	review(t, "diff", image.Image, "confgs", "--offline", "--cache-dir", p.CacheDir).Want(t, 2, "confgs: error: cannot read")
	review(t, "diff", image.Image, image.Image, "--pool", "infra").Want(t, 2, "--pool is for configs")
	review(t, "diff", image.Image, image.Image, "--format", "html").Want(t, 2, "text, json or markdown")
	newer, err := smallbase.Image{Annotations: map[string]string{"io.hostlayer.format": "99"}}.Write(t.TempDir())
	testkit.Must(t, err)
	review(t, "inspect", newer).Want(t, 2, "upgrade hostlayer")
}

func TestInspectSaysWhoSetAPath(t *testing.T) {
	t.Parallel()
	image := rig.NewPipeline(t).Light().Build(
		rig.FileConfig("10-a", "/lib/x.conf", "a"), rig.FileConfig("20-b", "/lib/x.conf", "b"), rig.FileConfig("30-c", "/lib/x.conf", "c"),
		rig.Config("40-d", "3.4.0", `storage: {files: [{path: /etc/token, mode: 0600, contents: {source: "data:,1234"}}]}`))
	for _, name := range []string{"/lib/x.conf", "/usr/lib/x.conf"} {
		review(t, "inspect", image.Image, name).Want(t, 0, "path: /usr/lib/x.conf\n", "set by: 30-c\noverrides: 10-a, 20-b\n", "file 0644 0:0", "sha256: 2e7d2c03")
	}
	got := rig.Decode[struct {
		Config, SHA256 string
		Mode           int
	}](t, review(t, "inspect", image.Image, "/etc/token", "--json").Want(t, 0).Stdout)
	if got.Config != "40-d" || got.Mode != 0o600 || got.SHA256 != "" {
		t.Errorf("%+v", got)
	}
	review(t, "inspect", image.Image, "/etc/motd").Want(t, 2, "no config sets")
	review(t, "inspect", image.Image, "x.conf").Want(t, 2, `did you mean "/usr/lib/x.conf"`)
}

func TestAWrongPolicyStopsInCI(t *testing.T) {
	t.Parallel()
	config := rig.FileConfig("50-a", "/etc/a", "a")
	testkit.Run(t, rig.Builder(t), "lint", rig.Folder(t, rig.DisruptionPolicy(`files:
  - {path: etc/a, actions: [{type: None}]}
  - {path: /etc/b, actions: [{type: Bounce}]}
  - {path: /etc/b/, actions: [{type: Reboot}, {type: DaemonReload}]}
  - {path: /etc/c}
  - {path: /etc/*.conf, actions: [{type: Restart, reload: {serviceName: a.service}}]}
units:
  - {name: web, actions: [{type: Reload, reload: {serviceName: "a.service; reboot"}}]}`),
		rig.DisruptionPolicy("sshkey: {actions: [{type: None}]}"),
		"kind: MachineConfiguration\nspec:\n  nodeDisruptionPolicies:\n    sshkey: {actions: [{type: Reboot}]}\n", config)).Want(t, 2,
		"0000.yaml:7: error: spec.nodeDisruptionPolicy.files[0].path", `0000.yaml:8: error: spec.nodeDisruptionPolicy.files[1].actions[0].type: "Bounce"`,
		"has a rule already", "Reboot must be a rule's only action", "0000.yaml:10: error", "is no pattern", "takes no reload", "names no service",
		"0000.yaml:13: error: spec.nodeDisruptionPolicy.units[0].name", "units[0].actions[0].reload.serviceName",
		"0001.yaml:5: error", "also a policy at", "0002.yaml:4: error: these actions would be lost")

	misspelled := rig.DisruptionPolicy("sshkey: {actions: [{type: Restart, restart: {serviceName: cronyd.service}}]}")
	rig.NewPipeline(t).Light().Try(rig.Folder(t, misspelled, config), "--dry-run", "--strict").Want(t, 0, "0000.yaml:5: notice", "cronyd.service")
}

func TestADryRunAndADiffPushNothing(t *testing.T) {
	t.Parallel()
	var writes atomic.Int64
	host := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet && r.Method != http.MethodHead {
				writes.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	p := rig.PipelineOn(t, rig.SmallBase(t), host+"/node:latest").Light()
	p.CacheDir, p.Flags = t.TempDir(), append(p.Flags, "--cache-repo", host+"/cache")
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a\n"))
	dry := rig.Built(t, p.Try(configs, "--dry-run"))
	diffConfigs(t, p, rig.Image{Image: p.Base}, configs).Want(t, 0)
	if writes.Load() > 0 {
		t.Errorf("%d requests wrote to the registry", writes.Load())
	}
	if pushed := rig.Built(t, p.Try(configs)); pushed.Image != dry.Image || writes.Load() == 0 {
		t.Errorf("the dry run gave %s, and the build %s in %d writes", dry.Image, pushed.Image, writes.Load())
	}
}

func TestDiffShowsEveryKindOfPath(t *testing.T) {
	t.Parallel()
	p := rig.NewPipeline(t).Light()
	config := func(text, mode string) []string {
		return []string{
			rig.FileConfig("10-odd", "/etc/binary", text+"\x00", "/etc/large", strings.Repeat(text, 300<<10)),
			rig.Config("20-links", "3.4.0", `storage:
  files:
    - {path: /etc/file, mode: 0644, contents: {source: "data:,`+text+`%0A"}}
    - {path: /etc/mode, mode: `+mode+`, contents: {source: "data:,same"}}
  links:
    - {path: /etc/hard, target: /etc/file, hard: true}
    - {path: /etc/soft, target: `+text+`}`),
		}
	}
	one, two := p.Build(config("a", "0644")...), p.Build(config("b", "0755")...)
	images := review(t, "diff", one.Image, two.Image).Want(t, 0, "/etc/binary (contents left out: binary", "/etc/large (contents left out: too large",
		"/etc/mode (mode: 0644 => 0755", "/etc/soft (target: a => b", "+++ b/etc/hard\n@@ -1 +1 @@\n-a\n+b\n")
	if configs := diffConfigs(t, p, one, rig.Folder(t, config("b", "0755")...)).Want(t, 0); configs.Stdout != images.Stdout {
		t.Errorf("the configs give:\n%s\nand their image:\n%s", configs.Stdout, images.Stdout)
	}
}

// The fingerprints are those of ssh-keygen -l.
const (
	annsKey, annsFingerprint = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAxH/EMGZ3CT6sZ96lwZEUpASWSv+kGO4ys0cTHaFC3Q", "SHA256:aANXwLHtwdOo3uloyF9jUY/3gZNrE0KfzaOSBKC/ciA"
	evesKey, evesFingerprint = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINraV25hYL48DxuPdw/+cEpbSxU+S+h2BpfVx2xtCPCe", "SHA256:K2Cs+E540+W679efqHkJt804Zh4QY2Psalmio78InQo"
)

func keysOf(user string, keys ...string) string {
	list, _ := json.Marshal(keys)
	return rig.Config("60-keys", "3.4.0", fmt.Sprintf("passwd: {users: [{name: %s, sshAuthorizedKeys: %s}]}", user, list))
}

func TestDiffShowsKeysAlwaysAndPrivateFilesOnRequest(t *testing.T) {
	t.Parallel()
	private := func(rule, token, keys string) string {
		file := func(name, text string) string {
			return fmt.Sprintf("{path: %s, mode: 0400, contents: {source: %q}}", name, rig.DataURL(text))
		}
		return rig.Config("50-private", "3.4.0", fmt.Sprintf("storage: {files: [%s, %s, %s]}",
			file("/etc/sudoers.d/ops", rule), file("/etc/app/token", token), file("/etc/ssh/authorized_keys.d/backup", keys)))
	}
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), bestRegistry(t)+"/node:latest").Light()
	before := pipeline.Build(private("ops ALL=/bin/ls\n", "old-secret\n", `command="sync old-secret" `+annsKey+" job\n"), keysOf("ann", annsKey+" ann@laptop"))
	configs := rig.Folder(t, private("ops ALL=ALL\n", "new-secret\n", annsKey+" job\nnew-secret\n"), keysOf("ann", evesKey+" ann@laptop ::two"))
	after := rig.Built(t, pipeline.Try(configs))

	keys := []string{
		"removed " + annsFingerprint + " ann@laptop (ssh-ed25519; for ann)",
		"added   " + evesFingerprint + " ann@laptop ::two (ssh-ed25519; for ann)",
		"changed " + annsFingerprint + " job (ssh-ed25519; in /etc/ssh/authorized_keys.d/backup)",
		"added   a line that is no valid key",
	}
	plain := review(t, "diff", before.Image, after.Image).Want(t, 0, append(keys, "--show-contents")...)
	if strings.Contains(plain.Stdout, "ALL=") || strings.Contains(plain.Stdout, "-secret") {
		t.Errorf("private contents are shown unasked:\n%s", plain.Stdout)
	}
	for _, shown := range []testkit.Result{
		review(t, "diff", before.Image, after.Image, "--show-contents", "/etc/sudoers.d/*", "--show-contents", "/etc/shadow"),
		review(t, "diff", before.Image, after.Image, "--show-contents", "/etc/sudoers.d/", "--format", "markdown"),
		diffConfigs(t, pipeline, before, configs, "--show-contents", "ops"),
	} {
		if shown.Want(t, 0, append(keys, "-ops ALL=/bin/ls\n+ops ALL=ALL\n")...); strings.Contains(shown.Stdout, "-secret") {
			t.Errorf("another private file is shown:\n%s", shown.Stdout)
		}
	}
	review(t, "diff", before.Image, after.Image, "--json", "--show-contents", "*").Want(t, 0, "+new-secret", `"fingerprint": "`+evesFingerprint)
	review(t, "diff", before.Image, after.Image, "--show-contents", "[").Want(t, 2, "is no pattern")
}

func TestDiffShowsKeysAndFilesThatGoToTheMCO(t *testing.T) {
	t.Parallel()
	pipeline, kept := clusterPipeline(t), rig.TreeAt(t, t.TempDir())
	configs := func(key, secret string) string {
		return rig.Folder(t, keysOf("core", key+" admin"), rig.FileConfig("50-pull", "/var/lib/kubelet/config.json", secret))
	}
	image := rig.Built(t, pipeline.Try("--machineconfig-out", kept.Path("url.json"), configs(annsKey, "\"old\"\n")))
	args := []string{"--machineconfig", configs(evesKey, "\"new\"\n"), kept.Dir}
	if got := diffConfigs(t, pipeline, image, args...).Want(t, 0, "removed "+annsFingerprint, "added   "+evesFingerprint+" admin"); strings.Contains(got.Stdout, `"new"`) {
		t.Errorf("the pull secret is shown unasked:\n%s", got.Stdout)
	}
	diffConfigs(t, pipeline, image, append(args, "--show-contents", "config.json")...).Want(t, 0, "-\"old\"\n+\"new\"\n")
}
