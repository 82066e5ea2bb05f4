package tool

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// sample returns one of the tools' own test fixtures as JSON.
func sample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(testkit.Shared(t, "host-status/"+name))
	testkit.Must(t, err)
	var document any
	testkit.Must(t, yaml.Unmarshal(text, &document))
	text, err = json.Marshal(document)
	testkit.Must(t, err)
	return string(text)
}

// sketch gives each role's image, and the starts of its digest and checksum.
func sketch(s *State) string {
	var roles []string
	for _, d := range []*Deployment{s.Staged, s.Booted, s.Rollback} {
		if d == nil {
			roles = append(roles, "-")
			continue
		}
		text := d.Ref.Image() + " " + d.Digest[:min(len(d.Digest), 11)] + " " + d.Checksum[:4]
		for _, flag := range []struct {
			set  bool
			name string
		}{{d.Locked, "locked"}, {d.Pinned, "pinned"}, {d.incompatible, "incompatible"}, {d == s.Pending(), "next"}} {
			if flag.set {
				text += " " + flag.name
			}
		}
		roles = append(roles, strings.Join(strings.Fields(text), " "))
	}
	return strings.Join(roles, " | ")
}

func TestUpstreamSamples(t *testing.T) {
	const some, centos = "quay.io/example/someimage:latest ", "quay.io/centos-bootc/centos-bootc:stream9 "
	for name, want := range map[string]string{
		"bootc-spec-v1-null.json":               "- | - | -",
		"bootc-spec-staged-booted.yaml":         some + "sha256:16dc 3c6d next | " + some + "sha256:736b 2683 | -",
		"bootc-spec-staged-download-only.yaml":  some + "sha256:16dc 3c6d locked | " + some + "sha256:736b 2683 | -",
		"bootc-spec-staged-rollback.yaml":       some + "sha256:16dc 3c6d next | - | " + some + "sha256:736b 2683",
		"bootc-spec-ostree-remote.yaml":         "- | quay.io/otherexample/otherimage:latest sha256:b5bb 41af | -",
		"bootc-spec-via-local-oci.yaml":         "- | oci:/var/mnt/osupdate sha256:47e5 439f | -",
		"bootc-spec-rfe-ostree-deployment.yaml": "1c24 incompatible next | f9fa | -",
		"bootc-spec-booted-pinned.yaml":         "- | " + centos + "sha256:47e5 439f pinned | -",
		"bootc-spec-ostree-to-bootc.yaml":       centos + "sha256:47e5 05cb next | f9fa | -",
		"rpm-ostree-workstation-status.json":    "- | fedora/33/x86_64/silverblue 6333 | fedora/33/x86_64/silverblue 775d",
	} {
		parse := parseBootc
		if strings.HasPrefix(name, "rpm-ostree") {
			parse = parseRPMOstree
		}
		if s, err := parse([]byte(sample(t, name))); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := sketch(s); got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestEverySpellingKeepsItsVerification(t *testing.T) {
	signed, remote := Signature{Enforced: true}, Signature{Remote: "fedora"}
	for text, want := range map[string]Reference{
		"ostree-unverified-registry:r.example:5000/os:1":       {"registry", "r.example:5000/os:1", Signature{}},
		"ostree-unverified-image:registry:r.example/os":        {"registry", "r.example/os", Signature{}},
		"ostree-unverified-image:oci:/dir:tag":                 {"oci", "/dir:tag", Signature{}},
		"ostree-image-signed:docker://r.example/os@sha256:a":   {"registry", "r.example/os@sha256:a", signed},
		"ostree-image-signed:containers-storage:localhost/os":  {"containers-storage", "localhost/os", signed},
		"ostree-remote-registry:fedora:r.example/os":           {"registry", "r.example/os", remote},
		"ostree-remote-image:fedora:docker://r.example/os:new": {"registry", "r.example/os:new", remote},
	} {
		got, known := parseSpelled(text)
		if again, _ := parseSpelled(got.spelled()); !known || got != want || again != want {
			t.Errorf("%s is read as %+v, and written as %s", text, got, got.spelled())
		}
	}
}

func TestWhatCannotBeKeptIsRefused(t *testing.T) {
	if _, err := parseRPMOstree([]byte(`{"deployments": [{"container-image-reference": "ostree-quantum:docker://r.example/os"}]}`)); err == nil {
		t.Error("an unknown scheme passes as unverified")
	}
	for _, answer := range []string{
		`{"kind": "BootcHost", "status": {"booted": {"image": {"image": {"signature": "quantum"}}}}}`, `{}`, "kind: BootcHost",
	} {
		if _, err := parseBootc([]byte(answer)); err == nil {
			t.Errorf("%s passes", answer)
		}
	}
}

func TestARegistryImageIsPulledByTheDigestOfItsIndex(t *testing.T) {
	img := &registry.Image{Ref: registry.Ref{Transport: registry.Docker, Name: "r.example/os", Tag: "1"}, Digest: "sha256:a", IndexDigest: "sha256:b"}
	if ref, err := ReferenceTo(img, Signature{}); err != nil || ref.Name != "r.example/os@sha256:b" {
		t.Errorf("the reference is %+v (%v)", ref, err)
	}
}

// scripted returns a host whose programs are shell scripts, and a function that reads their calls.
func scripted(t *testing.T, programs map[string]string) (Runner, func() string) {
	t.Helper()
	top := t.TempDir()
	testkit.Must(t, os.MkdirAll(top+"/usr/bin", 0o755))
	for name, body := range programs {
		testkit.Must(t, os.WriteFile(filepath.Join(top, "usr/bin", name), []byte("#!/bin/sh\necho "+name+` "$@" >>'`+top+"/calls'\n"+body), 0o755))
	}
	return Runner{Top: top}, func() string {
		calls, _ := os.ReadFile(top + "/calls")
		_ = os.Remove(top + "/calls")
		return string(calls)
	}
}

func TestAnOstreeRemoteIsKept(t *testing.T) {
	const status = `{"kind": "BootcHost", "status": {"staged": {"downloadOnly": true}, "booted": {"image":
		{"imageDigest": "sha256:a", "image": {"image": "r.example/os", "transport": "registry", "signature": {"ostreeRemote": "fedora"}}}}}}`
	const other = `{"deployments": [{"booted": true, "container-image-reference": "ostree-remote-registry:fedora:r.example/os"}]}`
	for _, c := range []struct {
		version   string
		rpmOstree bool
		want      string
	}{
		{"1.1.4", true, "ostree admin undeploy 0\nbootc switch --transport registry --ostree-remote fedora r.example/os@sha256:b\n"},
		{"1.1.5", true, "rpm-ostree rebase --experimental ostree-remote-image:fedora:docker://r.example/os@sha256:b\n"},
		{"1.1.5", false, ""},
	} {
		programs := map[string]string{"bootc": `case "$1" in status) echo '` + status + `';; --version) echo bootc ` + c.version + ";; esac", "ostree": ""}
		if c.rpmOstree {
			programs["rpm-ostree"] = `test "$1" != status || echo '` + other + "'"
		}
		run, calls := scripted(t, programs)
		found, s, err := Find(t.Context(), run)
		testkit.Must(t, err)
		calls()
		err = found.Stage(t.Context(), s, Reference{"registry", "r.example/os@sha256:b", s.Booted.Ref.Signature})
		if got := calls(); got != c.want || (errdefs.KindOf(err) == errdefs.Refused) != (c.want == "") {
			t.Errorf("%+v: %v after\n%s", c, err, got)
		}
	}
}

func TestVersionsAreComparedAsNumbers(t *testing.T) {
	for _, c := range []struct{ program, answer, refused string }{
		{"bootc", "bootc 0.1.9", "bootc 0.1.9"}, {"bootc", "bootc 0.1.16", "bootc 0.1.16"}, {"bootc", "bootc 1.1.0", ""},
		{"bootc", "bootc 1.16.9", ""}, {"bootc", "bootc unreleased", ""},
		{"rpm-ostree", "rpm-ostree:\n Version: '2022.10.3'\n Git: 1.2", "rpm-ostree 2022.10.3"}, {"rpm-ostree", "rpm-ostree:\n Version: '2023.12'", ""},
	} {
		run, _ := scripted(t, map[string]string{c.program: `echo "` + c.answer + `"`})
		err := run.version(t.Context(), c.program).check(c.program)
		if (err == nil) != (c.refused == "") || err != nil && !strings.Contains(err.Error(), "has "+c.refused+",") {
			t.Errorf("%q leads to %v", c.answer, err)
		}
	}
}

func TestTheStaterootIsFoundWhereBootcNamesNone(t *testing.T) {
	run, _ := scripted(t, map[string]string{"bootc": `echo '{"kind": "BootcHost", "status": {
		"booted": {"ostree": {"checksum": "a", "deploySerial": 0}}, "staged": {"ostree": {"checksum": "b", "deploySerial": 1}}}}'`})
	want := func(dir string, made ...string) {
		t.Helper()
		for _, name := range made {
			testkit.Must(t, os.MkdirAll(filepath.Join(run.Top, deployDir, name), 0o755))
		}
		if s, err := (bootc{run: run}).State(t.Context()); err != nil || s.Staged.Dir() != deployDir+dir {
			t.Errorf("%+v (%v), want the staged one in %s", s.Staged, err, dir)
		}
	}
	want("/os/deploy/b.1", "first/deploy/a.0/usr", "os/deploy/a.0/usr", "os/deploy/b.1/usr", "other/deploy/a.0/usr")
	testkit.Must(t, os.Symlink(run.Top+deployDir+"/os/deploy/a.0/etc", run.Top+"/etc"))
	want("/os/deploy/b.1", "os/deploy/a.0/etc", "other/deploy/a.0/etc", "other/deploy/b.1/usr")
}

func TestRPMOstreeWithADriverAndAQueuedRollback(t *testing.T) {
	run, calls := scripted(t, map[string]string{"ostree": "", "rpm-ostree": `case "$1" in
		rollback) touch "$0.back";;
		status) test -e "$0.back" || first='{"osname": "a", "staged": true}, {"osname": "a"},'
			echo '{"update-driver": {"driver-name": "Zincati"}, "deployments": ['"$first"'{"osname": "a", "booted": true}, {"osname": "b"}]}';;
		esac`})
	found, s, err := Find(t.Context(), run)
	testkit.Must(t, err)
	calls()
	testkit.Must(t, found.Stage(t.Context(), s, Reference{Transport: "registry", Name: "r.example/os@sha256:b"}))
	// `cleanup -p` would delete the rollback deployment.
	const want = "ostree admin undeploy 0\nrpm-ostree rollback\nrpm-ostree rebase --experimental ostree-unverified-image:docker://r.example/os@sha256:b --bypass-driver\n"
	if got := strings.ReplaceAll(calls(), "rpm-ostree status --json\n", ""); got != want {
		t.Errorf("the calls were\n%s", got)
	}
}

func TestArgumentsThatRPMOstreeGetsWrongAreAnError(t *testing.T) {
	run, _ := scripted(t, map[string]string{"rpm-ostree": "echo root=x a=1"})
	if err := (rpmOstree{run: run}).SetArguments(t.Context(), nil, []string{"a=1", "a=1"}); err == nil || !strings.Contains(err.Error(), `"a=1 a=1"`) {
		t.Errorf("the error is %v", err)
	}
}
