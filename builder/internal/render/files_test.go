package render_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

func TestPathsResolve(t *testing.T) {
	play(t, map[string]scene{
		"through the base's links, which survive": {
			configs: []config{{file("/lib/x/y", "a"), file("/bin/tool", "b", mode(0o4755)), dir("/lib")}},
			want:    paths{"/lib": "-> usr/lib", "/usr/lib/x": "dir 755 0:0", "/usr/lib/x/y": rootFile + "a", "/usr/bin/tool": "file 4755 0:0 b"},
		},
		"through a link that a later config declares by another name": {
			configs: []config{{file("/bin/d/x", "a")}, {symlink("/usr/bin/d", "/etc/e/f")}, {symlink("/etc/e", "g")}},
			want:    paths{"/etc/g/f/x": rootFile + "a", "/usr/bin/d": "-> /etc/e/f"},
		},
		"never above the root": {
			configs: []config{{symlink("/etc/up", "../../../.."), file("/etc/up/etc/x", "a")}},
			want:    paths{"/etc/x": rootFile + "a"},
		},
		"not in a loop": {
			base:     files{tarball.Symlink("/etc/a", "b"), tarball.Symlink("/etc/b", "a")},
			configs:  []config{{file("/etc/a/x", "")}},
			problems: []string{"c0.yaml:1: error*never comes to an end"},
		},
		"not through the link that the path replaces": {
			base:     files{tarball.Symlink("/etc/self", ".")},
			configs:  []config{{file("/etc/self/self", "")}},
			problems: []string{"c0.yaml:1: error*never comes to an end"},
		},
		"to one path in two configs": {
			configs:  []config{{file("/usr/lib/x", "old", mode(0o600))}, {file("/lib/x", "new")}, {file("/bin/y", "1")}, {file("/usr/bin/y", "", noSource, appending("2"))}},
			want:     paths{"/usr/lib/x": "file 600 0:0 new", "/usr/bin/y": rootFile + "12"},
			problems: []string{"c1.yaml:1: notice*overrides /usr/lib/x of c0", "c3.yaml:1: notice*overrides /bin/y"},
		},
		"to one path in one config": {
			configs:  []config{{file("/lib/x", "a"), file("/usr/lib/x", "b")}},
			problems: []string{"c0.yaml:2: error*/lib/x and /usr/lib/x are both"},
		},
		"not below a file": {
			configs:  []config{{file("/etc/a", ""), file("/etc/motd/x", "")}, {file("/etc/a/b/c", "")}},
			problems: []string{"c0.yaml:2: error*/etc/motd is not a directory", "c1.yaml:1: error*c0 declares /etc/a as a file"},
		},
	})
}

func TestRefusedPaths(t *testing.T) {
	scenes := map[string]scene{}
	for part, node := range map[string]spec.Node{
		"/run is emptied":             file("/run/x", ""),
		"/tmp is emptied":             dir("/tmp"),
		"/proc belongs":               file("/proc/x", ""),
		"/sys belongs":                file("/sys/x", ""),
		"/dev belongs":                symlink("/dev/x", "y"),
		"/boot belongs":               file("/boot/x", ""),
		"/usr/etc is where":           file("/usr/etc/x", ""),
		"resolves to /sysroot/ostree": file("/ostree/x", ""),
		"resolves to /usr/lib/hostla": file("/lib/hostlayer/x", ""),
		"/var/lib/hostlayer belongs":  file("/var/lib/hostlayer/x", ""),
		"hostlayer-applier belongs":   file("/bin/hostlayer-applier", ""),
		"removes a file":              file("/etc/.wh.motd/x", ""),
		"root directory":              dir("/"),
		"is not UTF-8: rename":        file("/etc/\xff", ""),
		"the target of /etc/x holds":  symlink("/etc/x", "\xff"),
		"name of 256 bytes":           file("/etc/"+strings.Repeat("n", 256), ""),
		"the limit is 3800":           file(strings.Repeat("/d", 2000), ""),
		"would empty /etc":            dir("/etc", overwrite),
		"cannot replace /lib":         file("/lib", ""),
		"cannot replace /var":         symlink("/var", "/usr", overwrite),
		"must stay a regular file":    symlink("/etc/passwd", "x"),
		"hostlayer writes":            file("/usr/lib/bootc/kargs.d/50-hostlayer.toml", ""),
		"/usr/lib/bootc as a file":    file("/usr/lib/bootc", ""),
	} {
		scenes[part] = scene{base: coreOS(), configs: []config{{node}}, problems: []string{"c0.yaml:1: error*" + part}}
	}
	play(t, scenes)
}

func TestTakenDestinations(t *testing.T) {
	full := files{tarball.Dir("/etc/d", 0o750), text("/etc/d/old", "o"), text("/etc/d/sub/old", "o"), text("/etc/d/gone/old", "o")}
	play(t, map[string]scene{
		"files, links and empty directories are replaced": {
			base:    files{tarball.Dir("/etc/empty", 0o700), tarball.Regular("/etc/secret", 0o600, nil)},
			configs: []config{{symlink("/etc/motd", "x"), file("/etc/os-release", "a"), file("/etc/empty", "b"), file("/etc/secret", "c")}},
			want: paths{
				"/etc/motd": "-> x", "/etc/os-release": rootFile + "a", "/etc/empty": rootFile + "b", "/etc/secret": rootFile + "c",
				"/usr/lib/os-release": rootFile + "ID=example\nPRETTY_NAME=\"Example Linux\"\n",
			},
		},
		"a full directory needs overwrite": {
			base: full, configs: []config{{file("/etc/d", "a")}},
			want: paths{"/etc/d/old": rootFile + "o"}, problems: []string{"c0.yaml:1: error*set overwrite: true"},
		},
		"a full directory gives way to a file": {
			base: full, configs: []config{{file("/etc/d", "a", overwrite)}},
			want: paths{"/etc/d": rootFile + "a", "/etc/d/old": "absent"},
		},
		"an emptied directory keeps what earlier configs put in it": {
			base: full, configs: []config{{file("/etc/d/sub/new", "n")}, {dir("/etc/d", overwrite)}},
			want:     paths{"/etc/d": "dir 755 0:0", "/etc/d/old": "absent", "/etc/d/gone": "absent", "/etc/d/sub/old": "absent", "/etc/d/sub/new": rootFile + "n"},
			problems: []string{"c1.yaml:1: notice*removes 3"},
		},
		"a directory over a file needs overwrite": {
			configs:  []config{{dir("/etc/motd"), dir("/etc/machine-id", overwrite)}},
			want:     paths{"/etc/machine-id": "dir 755 0:0"},
			problems: []string{"c0.yaml:1: error*set overwrite: true"},
		},
		"parents are the base's, or as declared": {
			base:    full,
			configs: []config{{file("/etc/d/x", ""), file("/etc/e/x", "")}, {dir("/etc/e", mode(0o3770), owner("", "wheel"))}, {file("/etc/e/f/y", ""), dir("/etc/d/sub", owner("core", "core"))}},
			want:    paths{"/etc/d": "dir 750 0:0", "/etc/e": "dir 3770 0:10", "/etc/e/f": "dir 755 0:0", "/etc/d/sub": "dir 755 1000:1000", "/etc/d/sub/old": rootFile + "o"},
		},
	})
}

func TestFilesWithNoSource(t *testing.T) {
	private := tarball.Regular("/etc/private", 0o640, []byte("p"))
	private.GID = 10
	play(t, map[string]scene{
		"append keeps bytes, mode and owner": {
			base: files{private}, configs: []config{{file("/etc/private", "", noSource, appending("1"), appending("2"))}},
			want: paths{"/etc/private": "file 640 0:10 p12"},
		},
		"a mode alone keeps the bytes": {
			base: files{private}, configs: []config{{file("/etc/private", "", noSource, mode(0o600))}},
			want: paths{"/etc/private": "file 600 0:10 p"},
		},
		"a link's file is read and left alone": {
			base: files{private, tarball.Symlink("/etc/l", "private")}, configs: []config{{file("/etc/l", "", noSource, appending("1"))}},
			want: paths{"/etc/l": "file 640 0:10 p1", "/etc/private": "file 640 0:10 p"},
		},
		"overwrite or a free path starts empty": {
			configs: []config{{file("/etc/motd", "", noSource, overwrite, appending("1")), file("/etc/new", "", noSource), file("/etc/both", "a", appending("b"))}},
			want:    paths{"/etc/motd": rootFile + "1", "/etc/new": rootFile, "/etc/both": rootFile + "ab"},
		},
	})
}

func TestDeepPathsAreRefused(t *testing.T) {
	var many config
	for i := range 800 {
		many = append(many, file("/d"+strconv.Itoa(i)+strings.Repeat("/a", 127), ""))
	}
	play(t, map[string]scene{
		"one":  {configs: []config{{file(strings.Repeat("/a", 129), "")}}, problems: []string{"c0.yaml:1: error*128 levels"}},
		"many": {configs: []config{many}, problems: []string{"c0.yaml:*limit of 100000"}},
	})
}

func TestOwners(t *testing.T) {
	byID := func(id int) option { return func(n *spec.Node) { n.User.ID = &id } }
	play(t, map[string]scene{
		"from every source": {
			base: coreOS(),
			configs: []config{
				{file("/etc/a", "", owner("chrony", "wheel")), file("/etc/b", "", owner("core", "core")), file("/etc/c", "", owner("ann", "ann")), file("/etc/d", "", byID(7))},
				{spec.User{Name: "ann"}},
			},
			want:     paths{"/etc/a": "file 644 994:10 ", "/etc/b": "file 644 1000:1000 ", "/etc/c": "file 644 1001:1001 ", "/etc/d": "file 644 7:0 "},
			problems: []string{"c0.yaml:3: warning*user ann has no fixed ID, so on a host /etc/c may belong to another: give it a uid under passwd.users"},
		},
		"a picked ID is safe on a native host": {
			configs: []config{{
				file("/usr/a", "", owner("root", "ann")), file("/var/b", "", owner("ann", "ann")), file("/usr/c", "", owner("bob", "bob")),
				file("/etc/d", "", owner("ann", "ann")),
				spec.User{Name: "ann"}, spec.User{Name: "bob", UID: new(2000)},
			}},
			want: paths{"/usr/a": "file 644 0:1000 "},
		},
		"unknown or out of range": {
			configs:  []config{{file("/etc/a", "", owner("nobody", "nogroup")), file("/etc/b", "", byID(-1))}},
			problems: []string{`c0.yaml:1: error*user "nobody"`, `c0.yaml:1: error*group "nogroup"`, "c0.yaml:2: error*-1 is not an ID"},
		},
	})
}

func TestStateFiles(t *testing.T) {
	play(t, map[string]scene{
		"below links into an absent /var": {
			base:    coreOS(),
			configs: []config{{file("/opt/a/b", "1"), file("/usr/local/bin/x", "2", mode(0o755)), file("/root/.rc", "3"), dir("/opt", mode(0o750)), dir("/home", overwrite)}},
			want: paths{
				"/opt": "-> var/opt", "/usr/local": "-> ../var/usrlocal", "/home": "-> var/home", "/var/opt": "absent", state: "dir 700 0:0",
				state + "/var/opt": "dir 750 0:0", state + "/var/opt/a/b": rootFile + "1", state + "/var/usrlocal/bin/x": "file 755 0:0 2",
				state + "/var/roothome": "dir 700 0:0", state + "/var/home": "dir 755 0:0",
			},
		},
		"not where /opt is a directory, or is made one": {
			base:     coreOS(text("/usr/lib/ostree/prepare-root.conf", "[composefs]\nenabled = yes\n")),
			configs:  []config{{file("/opt/x", "1")}, {dir("/opt", overwrite)}},
			want:     paths{"/opt/x": rootFile + "1", state: "absent"},
			problems: []string{"c1.yaml:1: notice*ostree 2024.5"},
		},
		"with no applier": {
			noApplier: true, configs: []config{{file("/root/x", "1")}},
			want:     paths{state + "/root": "dir 700 0:0", state + "/root/x": rootFile + "1"},
			problems: []string{"c0.yaml:1: warning*machine state"},
		},
		"with no applier on ostree": {
			base: coreOS(), noApplier: true, configs: []config{{file("/usr/local/bin/x", "")}},
			problems: []string{"c0.yaml:1: error*/var/usrlocal/bin/x is machine state"},
		},
		"never removed recursively": {
			base: files{text("/var/a/x", ""), text("/var/b/x", "")}, configs: []config{{dir("/var/a", overwrite), file("/var/b", "", overwrite)}},
			want:     paths{"/var/a/x": rootFile},
			problems: []string{"c0.yaml:1: warning*keeps its contents", "c0.yaml:2: error*never remove"},
		},
	})
}

func TestBootcContract(t *testing.T) {
	const kargs = "/usr/lib/bootc/kargs.d/50-hostlayer.toml"
	play(t, map[string]scene{
		"kargs.d is always there": {configs: []config{{}}, want: paths{kargs: rootFile + "kargs = []\n"}},
		"arguments keep order, repeats and quotes": {
			configs: []config{{"b=1", `a="x \y"`, "b=1"}},
			want:    paths{kargs: rootFile + `kargs = ["b=1", "a=\"x \\y\"", "b=1"]` + "\n"},
		},
		"root= is refused for a native host": {
			configs: []config{{"root=/dev/a"}}, problems: []string{"c0.yaml:1: error*belongs to one host"},
		},
		"root= is doubtful with no applier": {noApplier: true, configs: []config{{"root=/dev/a"}}, problems: []string{"c0.yaml:1: warning*only an ostree host"}},
		"root= is an ostree host's to take": {
			base: coreOS(), configs: []config{{"root=/dev/a"}}, want: paths{kargs: rootFile + `kargs = ["root=/dev/a"]` + "\n"},
		},
		"what ostree would drop": {
			base: coreOS(), configs: []config{{"a", "a", file("/etc/hostname", ""), file("/data/x", ""), dir("/usr/bin", mode(0o700))}},
			problems: []string{"c0.yaml:2: warning*repeat", "c0.yaml:3: warning*empty /etc/hostname", "c0.yaml:4: warning*composefs", "c0.yaml:5: warning*base's mode"},
		},
	})
}

func TestMountPoints(t *testing.T) {
	mount := func(name, lines string) spec.Node { return file(etcUnits+name, "[Mount]\n"+lines+"\n") }
	data := mount("data.mount", "What=/dev/b\nWhere=/data")
	play(t, map[string]scene{
		"on the read-only root they are made": {
			configs: []config{{
				data, mount(`opt-my\x2dapp-db.mount`, "What=/dev/c"), mount("opt-conf.mount", "What=/etc/motd\nOptions=ro,bind"),
				file("/etc/fstab", "#a /no ext4\n/dev/d /a\\040b ext4 defaults 0 0\n/dev/e /swap swap\n"),
			}},
			want: paths{"/data": "dir 755 0:0", "/opt/my-app/db": "dir 755 0:0", "/opt/conf": rootFile, "/a b": "dir 755 0:0", "/no": "absent", "/swap": "absent"},
		},
		"elsewhere systemd makes them": {
			configs: []config{{data, dir("/data", mode(0o700)), mount("data-sub.mount", ""), mount("var-a.mount", ""), mount("etc-a.mount", ""), mount("run-a.mount", ""), mount("a.mount", "Where=/b")}},
			want:    paths{"/data": "dir 700 0:0", "/data/sub": "absent", state + "/var/a": "absent", "/etc/a": "absent", "/run/a": "absent", "/a": "absent", "/b": "absent"},
		},
		"ostree would drop them": {base: coreOS(), configs: []config{{data}}, want: paths{"/data": "absent"}},
		"with composefs it does not": {
			base: coreOS(text("/usr/lib/ostree/prepare-root.conf", "[composefs]\nenabled = yes\n")), configs: []config{{data}}, want: paths{"/data": "dir 755 0:0"},
		},
	})
}

func TestParentsInAHome(t *testing.T) {
	const home = state + "/home/ann"
	play(t, map[string]scene{"follow the user's own paths only": {
		configs: []config{{
			spec.User{Name: "ann", UID: new(1500)},
			file("/home/ann/.config/systemd/user/a.service", "", owner("ann", "")), file("/home/ann/locked/a", ""), file("/var/lib/app/a", "", owner("ann", "")),
			dir("/home/ann/kept"), file("/home/ann/kept/a", "", owner("ann", "")),
		}},
		want: paths{
			home + "/.config": "dir 755 1500:1500", home + "/.config/systemd/user": "dir 755 1500:1500",
			home + "/locked": "dir 755 0:0", home + "/kept": "dir 755 0:0", state + "/var/lib/app": "dir 755 0:0",
		},
	}})
}
