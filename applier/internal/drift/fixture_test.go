package drift_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	unitDir  = "/etc/systemd/system"
	wantsDir = unitDir + "/multi-user.target.wants"
)

// host is a deployment of one layer, mounted at top as a boot would.
type host struct {
	t    *testing.T
	root *sysroot.Root
	d    *sysroot.Deployment
	top  string
}

func newHost(t *testing.T) *host {
	testkit.NeedRoot(t)
	h := &host{t: t, root: sysroot.Offline(testkit.Mount(t, "tmpfs", "")), top: testkit.Scratch(t)}
	h.d = &sysroot.Deployment{Number: 1, Digest: "sha256:1", Layers: []sysroot.Layer{{Dir: "storage/one"}}}
	writeImage(t, h.root.LayerDirs(h.d)[0])
	testkit.Must(t, activate.Prepare(h.root, h.d))
	testkit.Must(t, h.root.WriteDeployment(h.d))
	h.mount()
	return h
}

func writeImage(t *testing.T, layer string) {
	put := func(name, text string, mode os.FileMode) {
		testkit.Must(t, os.MkdirAll(filepath.Dir(layer+name), 0o755))
		testkit.Must(t, os.WriteFile(layer+name, []byte(text), mode))
	}
	file := func(name, text string, mode os.FileMode) layers.Entry {
		e := layers.Entry{Path: name, Type: layers.TypeFile, Mode: uint32(mode), Size: int64(len(text)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(text)))}
		put(e.ShipPath(), text, mode)
		return e
	}
	link := func(name, target string) layers.Entry {
		testkit.Must(t, os.MkdirAll(filepath.Dir(layer+name), 0o755))
		testkit.Must(t, os.Symlink(target, layer+name))
		return layers.Entry{Path: name, Type: layers.TypeSymlink, Mode: 0o777, Target: target}
	}
	put("/etc/unmanaged", "base\n", 0o644)
	for _, unit := range []string{"on", "off", "free", "masked"} {
		put("/usr/lib/systemd/system/"+unit+".service", "[Install]\nWantedBy=multi-user.target\n", 0o644)
	}
	record := layers.Record{Format: 1, Config: "50-test", Paths: []layers.Entry{
		file("/etc/test", "hello\n", 0o644), file("/etc/secret", "image-secret\n", 0o600),
		file("/etc/app/deep/conf", "conf\n", 0o644), {Path: "/etc/app", Type: layers.TypeDir, Mode: 0o755},
		file("/usr/share/thing", "thing\n", 0o644), file("/var/lib/app/conf", "state\n", 0o644),
		link("/etc/link", "test"), link(unitDir+"/masked.service", "/dev/null"), {Path: "/etc/gone", Type: layers.TypeAbsent},
	}}
	on := link(wantsDir+"/on.service", "/usr/lib/systemd/system/on.service")
	summary := layers.Summary{Format: 1, Configs: []string{"50-test"}, Paths: []layers.Entry{on}, Units: []layers.Unit{
		{Name: "on.service", Config: "50-test", Enabled: new(true), Links: []string{on.Path}},
		{Name: "off.service", Config: "50-test", Enabled: new(false)},
		{Name: "masked.service", Config: "50-test", Masked: new(true)},
		{Name: "free.service", Config: "50-test"},
	}}
	for name, document := range map[string]any{layers.SummaryPath: summary, layers.RecordPath("50-test"): record} {
		data, err := json.Marshal(document)
		testkit.Must(t, err)
		put(name, string(data), 0o600)
	}
}

func (h *host) mount() { testkit.Must(h.t, activate.Activate(h.root, h.d, h.top, nil)) }

// run runs a script at the top of the mounted root.
func (h *host) run(script string) string {
	h.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = h.top
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func (h *host) check() ([]drift.Finding, string) {
	h.t.Helper()
	findings, err := h.system().Check()
	testkit.Must(h.t, err)
	var out strings.Builder
	drift.Print(&out, findings)
	return findings, strings.ReplaceAll(out.String(), " (MachineConfig 50-test)", "*")
}

func (h *host) system() *drift.Host {
	h.t.Helper()
	system, err := native.System(h.root, h.d, nil)
	testkit.Must(h.t, err)
	return system
}
