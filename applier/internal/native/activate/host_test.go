package activate_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// prelude gives scripts `put FILE TEXT`, `link FILE TARGET`, and the checks
// `has FILE TEXT`, `gone FILE`, `is FILE FORMAT TEXT` (stat) and `saved FILE TEXT`.
const prelude = `umask 022
fail() { echo "$*"; exit 1; }
put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; }
link() { mkdir -p "$(dirname "$1")"; ln -sfn "$2" "$1"; }
has() { [ "$(cat "$1")" = "$2" ] || fail "$1 holds $(cat "$1"), not $2"; }
gone() { [ ! -e "$1" ] && [ ! -L "$1" ] || fail "$1 is there"; }
is() { [ "$(stat -c "$2" "$1")" = "$3" ] || fail "$1 is $(stat -c "$2" "$1"), not $3"; }
leads() { [ "$(readlink "$1")" = "$2" ] || fail "$1 leads to $(readlink "$1"), not $2"; }
saved() { has "var/lib/hostlayer/saved/$1" "$2"; }
U=etc/systemd/system W=etc/systemd/system/multi-user.target.wants L=usr/lib/systemd/system
`

const baseScript = `put usr/lib/os-release ID=test; put etc/motd hello; put etc/machine-id shared
put etc/passwd root:x:0:0::/root:/bin/sh; put etc/group root:x:0:; put etc/shadow 'root:*:1::::::'; chmod 600 etc/shadow
for u in a b; do put $L/$u.service '[Install]\nWantedBy=multi-user.target'; done
mkdir -p var/lib home $U; mkdir -m 700 root
`

func sh(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", prelude+script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// host is a sysroot whose layers are made by shell scripts.
type host struct {
	*testing.T
	root         *sysroot.Root
	target       string
	layers, last int
	log          strings.Builder
}

func newHost(t *testing.T) *host {
	testkit.NeedRoot(t)
	return hostOn(t, testkit.Scratch(t))
}

func hostOn(t *testing.T, dir string) *host {
	return &host{T: t, root: sysroot.Offline(dir), target: testkit.Scratch(t)}
}

func (h *host) layer(script string) sysroot.Layer {
	h.Helper()
	h.layers++
	layer := sysroot.Layer{Dir: fmt.Sprintf("storage/overlay/%064d/diff", h.layers)}
	testkit.Must(h, os.MkdirAll(h.root.Path(layer.Dir), 0o500))
	if script != "" {
		sh(h.T, h.root.Path(layer.Dir), script)
	}
	return layer
}

// image deploys the base with what script adds. Managed is a list of paths.
func (h *host) image(script, managed string, units ...layers.Unit) *sysroot.Deployment {
	h.Helper()
	layer := h.layer(baseScript + script + "\nmkdir -p ." + layers.Dir)
	view := layerfs.View(h.root.Path(layer.Dir))
	summary := layers.Summary{Format: 1, Units: units}
	for name := range strings.FieldsSeq(managed) {
		entry := layers.Entry{Path: name, Type: layers.TypeAbsent}
		entry.Path, _ = tree.ResolveParent(view, name)
		if node, err := view.Lstat(entry.ShipPath()); err == nil {
			entry.Type, entry.Mode, entry.Target = node.Type, node.Mode, node.Target
		}
		if entry.Path != name {
			entry.Declared = name
		}
		summary.Paths = append(summary.Paths, entry)
	}
	data, err := json.Marshal(summary)
	testkit.Must(h, err)
	testkit.Must(h, os.WriteFile(filepath.Join(h.root.Path(layer.Dir), layers.SummaryPath), data, 0o600))
	return h.deploy(layer)
}

func (h *host) deploy(stack ...sysroot.Layer) *sysroot.Deployment {
	h.Helper()
	h.last++
	d := &sysroot.Deployment{Number: h.last, Digest: fmt.Sprint("sha256:", h.last), Layers: stack}
	testkit.Must(h, activate.Prepare(h.root, d))
	testkit.Must(h, h.root.WriteDeployment(d))
	return d
}

func (h *host) activate(d *sysroot.Deployment) error {
	return activate.Activate(h.root, d, h.target, notice.New(&h.log))
}

// run activates d, runs script in it and unmounts it.
func (h *host) run(d *sysroot.Deployment, script string) {
	h.Helper()
	testkit.Must(h, h.activate(d))
	sh(h.T, h.target, script)
	if out, err := exec.Command("umount", "-R", h.target).CombinedOutput(); err != nil {
		h.Fatalf("umount: %v: %s", err, out)
	}
}

// boot is run with a passed health check.
func (h *host) boot(d *sysroot.Deployment, script string) {
	h.Helper()
	h.run(d, script)
	testkit.Must(h, h.root.SetHealthy(d.Number))
}

func (h *host) wantMounts(dir string, want int) {
	h.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	testkit.Must(h, err)
	if len(mounts) != want {
		h.Fatalf("%d mounts are at or below %s, want %d", len(mounts), dir, want)
	}
}

func (h *host) wantBooted(want *sysroot.Deployment) {
	h.Helper()
	if booted, err := h.root.Booted(); err != nil || booted.Number != want.Number {
		h.Fatalf("booted is %+v (%v), want %d", booted, err, want.Number)
	}
}
