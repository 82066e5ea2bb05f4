package packages

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

func asking(kernelType string, extensions ...string) *spec.Spec {
	s := &spec.Spec{KernelType: spec.Value{Text: kernelType}}
	for _, name := range extensions {
		s.Extensions = append(s.Extensions, spec.Value{Text: name})
	}
	return s
}

// wantProblem takes an empty phrase for no problem at all.
func wantProblem(t *testing.T, problems *problem.List, phrase string) {
	t.Helper()
	if all := problems.All(); !strings.Contains(fmt.Sprint(all), phrase) || phrase == "" && len(all) > 0 {
		t.Errorf("the problems are %v, want %q", all, phrase)
	}
}

func TestNamesBecomePackages(t *testing.T) {
	rpm, deb := baseTree("/usr/bin/dnf"), baseTree("/usr/bin/apt-get", "/usr/bin/dnf", "/var/lib/dpkg/status", "/boot/vmlinuz-6.1-amd64")
	own := Settings{Extensions: map[string][]string{"sysstat": {"atop"}}}
	for _, c := range []struct {
		base              tree.Memory
		arch              string
		spec              *spec.Spec
		packages, problem string
	}{
		{rpm, "amd64", asking("", "sysstat", "kerberos", "kerberos"), "atop krb5-workstation libkadm5", ""},
		{rpm, "arm64", asking(largePages), "kernel-64k-core kernel-64k-modules kernel-64k-modules-core kernel-64k-modules-extra", ""},
		{deb, "arm64", asking(realtime, "kerberos"), "krb5-user linux-image-rt-arm64", ""},
		{deb, "amd64", asking("", kernelDevel), "linux-headers-6.1-amd64", ""},
		{rpm, "amd64", asking(largePages), "", "no 64k-pages kernel is known for dnf on amd64"},
		{rpm, "amd64", asking(realtime, kernelDevel), "", "is for the default kernel"},
		{rpm, "amd64", asking("", "$(reboot)"), "", "no packages are known"},
		{baseTree(), "amd64", asking("", "sysstat"), "", "neither dnf nor apt"},
		{nil, "", asking(largePages, "wasm"), "", ""},
		{nil, "", asking("", "usbgaurd"), "", "usbguard"},
	} {
		var (
			problems problem.List
			got      string
		)
		if plan := NewPlan(c.spec, own, c.base, c.arch, &problems); plan != nil {
			got = strings.Join(plan.Packages, " ")
		}
		if wantProblem(t, &problems, c.problem); got != c.packages {
			t.Errorf("the packages are %q, want %q", got, c.packages)
		}
	}
}

func TestSettingsAreChecked(t *testing.T) {
	cases := map[string]string{
		"{version: 1, extensions: {a: [g++, 'b=1:2.0~rc-1', libc6:i386]}}": "",
		"{extensions: {a: [b]}}":                             "no version",
		"{version: 2, other: 1}":                             "upgrade hostlayer",
		"{version: 1, extension: {}}":                        "field extension not found",
		"version: 1\n---\nversion: 1":                        "several documents",
		"{version: 1, extensions: {a: []}}":                  "empty",
		"{version: 1, kernels: {rt: [a]}}":                   "not a kernel type",
		"{version: 1, mounts: [{source: gone, path: /a}]}":   "no such file",
		"{version: 1, mounts: [{source: ., path: a}]}":       "absolute path",
		"{version: 1, mounts: [{source: ., path: '/a:rw'}]}": "no colon",
	}
	for _, name := range []string{"--nogpgcheck", "a b", "a;b", "$(a)", "a*", "@group", "./a", "systemd-", "a.rpm", "a\n", ""} {
		cases[fmt.Sprintf("{version: 1, extensions: {a: [%q]}}", name)] = "not a package name"
	}
	for text, want := range cases {
		file := filepath.Join(t.TempDir(), "packages.yaml")
		testkit.Must(t, os.WriteFile(file, []byte(text), 0o644))
		var problems problem.List
		if _, ok := LoadSettings(file, &problems); ok != (want == "") {
			t.Errorf("%s: accepted is %t", text, ok)
		}
		wantProblem(t, &problems, want)
	}
}

func TestKeyFollowsWhatIsInstalled(t *testing.T) {
	dir := t.TempDir()
	settings := Settings{Mounts: []Mount{{Source: dir + "/open", Path: "/a"}, {Source: dir + "/secret", Path: "/b", Secret: true}}}
	s, base := asking("", "wasm", "sysstat"), []digest.Digest{"sha256:1"}
	write := func(name, text string) func() {
		return func() { testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644)) }
	}
	declare := func(name string) func() {
		return func() { s.Nodes = append(s.Nodes, spec.Node{Path: name, Type: layers.TypeFile, HasContents: true}) }
	}
	var last string
	for i, step := range []struct {
		do      func()
		changes bool
	}{
		{write("open", "1"), true},
		{write("open", "2"), true},
		{write("secret", "1"), false},
		{func() { slices.Reverse(s.Extensions) }, false},
		{declare("/etc/motd"), false},
		{declare("/etc/yum.repos.d/a.repo"), true},
		{func() { s.KernelType.Text = realtime }, true},
		{func() { base[0] = "sha256:2" }, true},
	} {
		step.do()
		key, err := NewPlan(s, settings, baseTree("/usr/bin/dnf"), "amd64", new(problem.List)).Key(base)
		if testkit.Must(t, err); (key != last) != step.changes {
			t.Errorf("step %d: a new key is %t", i, key != last)
		}
		last = key
	}
}

func TestForeignArchitectureIsRefused(t *testing.T) {
	var problems problem.List
	base := Base{Base: image.Base{Image: new(registry.Image)}}
	base.Image.Config.Architecture = "not-" + runtime.GOARCH
	if layer, err := new(Plan).Install(t.Context(), base, registry.Options{}, nil, &problems); layer != nil || err != nil {
		t.Fatal(layer, err)
	}
	wantProblem(t, &problems, "programs of not-"+runtime.GOARCH)
}

func TestFIPSNeedsAnImageThatHasIt(t *testing.T) {
	const kernel, capable, openssl = "/boot/vmlinuz-1", "/boot/config-1=CONFIG_CRYPTO_FIPS=y\n", "/usr/lib64/libcrypto.so.3"
	for want, files := range map[string][]string{
		"":                            {kernel, capable, openssl, "/usr/lib64/ossl-modules/fips.so"},
		"error: the image's OpenSSL":  {kernel, capable, openssl},
		"error: the image's kernel":   {kernel, "/usr/lib/modules/1/config=# CONFIG_CRYPTO_FIPS is not set\n"},
		"warning: fips=1 is set, but": {kernel},
	} {
		var problems problem.List
		testkit.Must(t, CheckFIPS(baseTree(files...), problem.Place{}, &problems))
		wantProblem(t, &problems, want)
	}
}

func TestFIPSSetsItsArgumentOnce(t *testing.T) {
	for given, want := range map[string]int{"quiet": 2, "fips=1": 1, "fips=0": 2} {
		var problems problem.List
		s := &spec.Spec{FIPS: &problem.Place{}, KernelArguments: []spec.Value{{Text: given}}}
		got := FIPSArguments(s, &problems)
		if len(got) != want || got[want-1].Text != "fips=1" || (problems.Count(problem.Warning) > 0) != (given == "fips=0") {
			t.Errorf("%s gives %v and %v", given, got, problems.All())
		}
	}
}
