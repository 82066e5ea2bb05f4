package render_test

import (
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

func TestSubordinateIDs(t *testing.T) {
	ann := spec.User{Name: "ann"}
	play(t, map[string]scene{
		"login users get the first gaps": {
			base: files{text("/etc/subuid", "old:165536:65536"), text("/etc/subgid", "")},
			configs: []config{{
				ann, spec.User{Name: "svc", System: true}, spec.User{Name: "low", UID: new(500)},
				spec.User{Name: "root", Gecos: new("Root")}, spec.User{Name: "bob", UID: new(1500)},
			}},
			want: paths{
				"/etc/subuid": rootFile + "old:165536:65536\nann:100000:65536\nbob:231072:65536\n",
				"/etc/subgid": rootFile + "ann:100000:65536\nbob:165536:65536\n",
			},
		},
		"login.defs decides": {
			base: files{
				text("/etc/subuid", ""), text("/etc/subgid", ""),
				text("/etc/login.defs", "#SUB_UID_MIN 1\nSUB_UID_MIN\t  524288\nSUB_UID_COUNT 1000\nSUB_GID_COUNT 0\n"),
			},
			configs: []config{{ann}},
			want:    paths{"/etc/subuid": rootFile + "ann:524288:1000\n", "/etc/subgid": rootFile},
		},
		"a base without the files gets none": {
			configs: []config{{ann}}, want: paths{"/etc/subuid": "absent", "/etc/subgid": "absent"},
		},
		"a config's own file stays": {
			base: files{text("/etc/subuid", "")}, configs: []config{{ann, file("/etc/subuid", "ann:7:1\n")}},
			want: paths{"/etc/subuid": rootFile + "ann:7:1\n"},
		},
		"a removed user loses its ranges": {
			base:    files{text("/etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1000:10::/:/bin/sh\n"), text("/etc/subuid", "# note\nann:100000:10\nann:200000:10\n")},
			configs: []config{{spec.User{Name: "ann", Absent: true}}},
			want:    paths{"/etc/subuid": rootFile + "# note\n"},
		},
	})
}
