package render_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const (
	basePasswd = rootFile + "root:x:0:0:root:/root:/bin/sh\n"
	baseGroup  = rootFile + "root:x:0:\nwheel:x:10:\n"
	sysusers   = "/usr/lib/sysusers.d/00-hostlayer.conf"
	key        = "ssh-ed25519 AAAA ann"
)

func TestAccounts(t *testing.T) {
	withAnn := files{
		text("/etc/passwd", "# note\nroot:x:0:0:root:/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh\n"),
		text("/etc/group", "root:x:0:\nwheel:x:10:root,ann\nann:x:1000:\n"),
		text("/etc/gshadow", "wheel:!:ann:root,ann\nann:!::\n"),
		text("/etc/shadow", "ann:old:19000:0:99999:7:::\n"),
	}
	play(t, map[string]scene{
		"new ones get IDs around those that are asked for": {
			configs: []config{{
				spec.User{Name: "ann", Groups: []string{"wheel", "ops"}, Gecos: new("Ann")},
				spec.User{Name: "svc", System: true, NoCreateHome: true, PrimaryGroup: new("ops"), Shell: new("/sbin/nologin")},
				spec.User{Name: "bob", UID: new(1001), NoUserGroup: true},
				spec.User{Name: "core"},
				spec.Group{Name: "ops", GID: new(1002)},
			}},
			want: paths{
				"/etc/passwd": basePasswd + "ann:x:1002:1001:Ann:/home/ann:/bin/sh\nsvc:x:999:1002::/home/svc:/sbin/nologin\n" +
					"bob:x:1001:100::/home/bob:/bin/sh\ncore:x:1000:1000::/home/core:/bin/sh\n",
				"/etc/group":        rootFile + "root:x:0:\nwheel:x:10:ann\nops:x:1002:ann\nann:x:1001:\nusers:x:100:\ncore:x:1000:\n",
				"/etc/shadow":       "file 600 0:0 root:*:1::::::\nann:*:::::::\nsvc:*:::::::\nbob:*:::::::\ncore:*:::::::\n",
				"/etc/gshadow":      "absent",
				state + "/home/ann": "dir 700 1002:1001", state + "/home/svc": "absent",
			},
		},
		"core's ID stays free on an ostree base": {
			base: coreOS(), configs: []config{{spec.User{Name: "ann"}}},
			want: paths{"/etc/passwd": basePasswd + "ann:x:1001:1001::/home/ann:/bin/sh\n"},
		},
		"an existing one changes only where a config says so": {
			base: withAnn, configs: []config{{spec.User{Name: "ann", PasswordHash: new(""), Shell: new("/bin/zsh")}, spec.Group{Name: "ann", GID: new(2000)}}},
			want: paths{
				"/etc/passwd": rootFile + "# note\nroot:x:0:0:root:/root:/bin/sh\nann:x:1000:2000::/home/ann:/bin/zsh\n",
				"/etc/shadow": rootFile + "ann:*:19000:0:99999:7:::\n", sysusers: "absent",
			},
		},
		"a removed one leaves every file": {
			base: withAnn, configs: []config{{spec.User{Name: "ann", Absent: true}, spec.User{Name: "never", Absent: true}}},
			want: paths{
				"/etc/passwd": rootFile + "# note\nroot:x:0:0:root:/root:/bin/sh\n", "/etc/shadow": rootFile,
				"/etc/group": rootFile + "root:x:0:\nwheel:x:10:root\n", "/etc/gshadow": rootFile + "wheel:!::root\n",
			},
		},
		"a group of /usr/lib is joined in /etc, and an unknown one is made": {
			base: coreOS(), configs: []config{{spec.User{Name: "root", Groups: []string{"docker", "sudo"}}}},
			want:     paths{"/etc/group": baseGroup + "docker:x:980:root\nsudo:x:999:root\n", sysusers: rootFile + "m root docker\ng sudo 999\nm root sudo\n"},
			problems: []string{"c0.yaml:1: warning*group sudo"},
		},
		"a config's own account file is built on": {
			configs: []config{{file("/etc/group", "", noSource, appending("ops:x:50:\n")), file("/etc/x", "", owner("", "ops")), spec.User{Name: "root", Groups: []string{"ops"}}}},
			want:    paths{"/etc/group": baseGroup + "ops:x:50:root\n", "/etc/x": "file 644 0:50 "},
		},
		"what useradd and userdel refuse": {
			base: coreOS(withAnn...),
			configs: []config{{
				spec.User{Name: "bob", UID: new(1000)}, spec.User{Name: "eve", PrimaryGroup: new("none")}, spec.User{Name: "root", Absent: true},
				spec.User{Name: "chrony", Absent: true}, spec.Group{Name: "ann", Absent: true}, spec.Group{Name: "ops", GID: new(10)},
			}},
			problems: []string{
				"c0.yaml:1: error*which ann has", "c0.yaml:2: error*primaryGroup", "c0.yaml:3: error*without root",
				"c0.yaml:4: error*/usr/lib/passwd", "c0.yaml:5: error*primary group of ann", "c0.yaml:6: error*which wheel has",
			},
		},
	})
}

func TestTextAddsNoLineOrField(t *testing.T) {
	scenes := map[string]scene{}
	for _, bad := range []string{"/a:b", "/a\nb"} {
		for field, account := range map[string]any{
			"name": spec.User{Name: bad}, "gecos": spec.User{Name: "root", Gecos: &bad}, "home": spec.User{Name: "a", HomeDir: &bad},
			"shell": spec.User{Name: "a", Shell: &bad}, "groups": spec.User{Name: "root", Groups: []string{bad}},
			"primary": spec.User{Name: "root", PrimaryGroup: &bad}, "group": spec.Group{Name: bad},
		} {
			scenes[field+bad] = scene{
				configs: []config{{account}}, problems: []string{"c0.yaml:1: error*"},
				want: paths{"/etc/passwd": basePasswd, "/etc/group": baseGroup, sysusers: "absent"},
			}
		}
		scenes["hash"+bad] = scene{
			configs:  []config{{spec.User{Name: "root", PasswordHash: &bad}}},
			problems: []string{"c0.yaml:1: error*passwordHash"},
			want:     paths{"/etc/shadow": "file 600 0:0 root:*:1::::::\n"},
		}
	}
	play(t, scenes)
}

func TestSSHKeys(t *testing.T) {
	keysOf := func(name string, keys ...string) spec.User { return spec.User{Name: name, SSHAuthorizedKeys: keys} }
	play(t, map[string]scene{
		"go where sshd reads them": {
			configs: []config{{keysOf("ann", key+"\n", key+"2\r\n\n"+key+"3")}},
			want: paths{
				state + "/home/ann/.ssh":                 "dir 700 1000:1000",
				state + "/home/ann/.ssh/authorized_keys": "file 600 1000:1000 " + key + "\n" + key + "2\n" + key + "3\n",
			},
		},
		"on CoreOS": {
			base: coreOS(), configs: []config{{keysOf("core", key)}},
			want: paths{
				state + "/var/home": "dir 755 0:0", state + "/var/home/core": "dir 700 1000:1000",
				state + "/var/home/core/.ssh/authorized_keys.d":          "dir 700 1000:1000",
				state + "/var/home/core/.ssh/authorized_keys.d/ignition": "file 600 1000:1000 " + key + "\n",
			},
		},
		"join a declared file": {
			configs: []config{{file("/root/.ssh/authorized_keys", "first")}, {keysOf("root", key)}},
			want:    paths{state + "/root/.ssh/authorized_keys": rootFile + "first\n" + key + "\n"},
		},
		"a broken key, or a home that no image holds": {
			configs:  []config{{keysOf("ann", "ssh-rsa AAAA\nBBBB"), spec.User{Name: "bob", HomeDir: new("/run/bob"), SSHAuthorizedKeys: []string{key}}}},
			problems: []string{"c0.yaml:1: error*line break", "c0.yaml:2: error*/run is emptied"},
		},
	})
}

func TestSysusersAgreesWithTheAccountFiles(t *testing.T) {
	program, root := testkit.NeedProgram(t, "systemd-sysusers"), t.TempDir()
	testkit.NeedRoot(t)
	user := spec.User{Name: "ann", Gecos: new(`100% "A" \ %H 'n'`), HomeDir: new("/home/a b"), Groups: []string{"ops"}}
	got := run(t, newBase(t), merge(config{user, spec.Group{Name: "ops"}}), render.Options{Applier: true})
	testkit.Must(t, os.Mkdir(filepath.Join(root, "etc"), 0o755))
	command := exec.Command(program, "--root", root, "-")
	command.Stdin = strings.NewReader(string(got.root[sysusers].data))
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name, base := range map[string]string{"/etc/passwd": basePasswd, "/etc/group": baseGroup} {
		made, err := os.ReadFile(filepath.Join(root, name))
		testkit.Must(t, err)
		if want := show(got.root, name); base+string(made) != want {
			t.Errorf("systemd-sysusers adds %q to %s, and the image has %q", made, name, want)
		}
	}
}

func TestSysusersKeepsAUserOutOfTheGroupThatHasItsID(t *testing.T) {
	program, root := testkit.NeedProgram(t, "systemd-sysusers"), t.TempDir()
	testkit.NeedRoot(t)
	got := run(t, newBase(t), merge(config{spec.User{Name: "app", UID: new(1500)}}), render.Options{Applier: true})
	testkit.Must(t, os.Mkdir(filepath.Join(root, "etc"), 0o755))
	testkit.Must(t, os.WriteFile(filepath.Join(root, "etc/group"), []byte("ann:x:1500:\n"), 0o644))
	command := exec.Command(program, "--root", root, "-")
	command.Stdin = strings.NewReader(string(got.root[sysusers].data))
	testkit.Must(t, command.Run())
	passwd, err := os.ReadFile(filepath.Join(root, "etc/passwd"))
	testkit.Must(t, err)
	if fields := strings.Split(string(passwd), ":"); fields[0] != "app" || fields[3] == "1500" {
		t.Errorf("systemd-sysusers makes %q", passwd)
	}
}
