package native_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	mib     = 1 << 20
	managed = "/etc/managed"
	vmlinuz = "/usr/lib/modules/6.1.0/vmlinuz"
)

func TestMain(m *testing.M) {
	if !store.Init() {
		m.Run()
	}
}

func marshal[T any](t *testing.T, document T) []byte {
	t.Helper()
	data, err := json.Marshal(document)
	testkit.Must(t, err)
	return data
}

func text(path, contents string) tarball.File { return tarball.Regular(path, 0o644, []byte(contents)) }

func zeros(path string, size int) tarball.File {
	return tarball.Regular(path, 0o644, make([]byte, size))
}

// draft is an image in the builder's format: the small base, a layer for each
// extra file, and a config that writes name to the managed path.
func draft(t *testing.T, name string, extra ...tarball.File) smallbase.Image {
	t.Helper()
	entry := layers.Entry{Path: managed, Type: layers.TypeFile, Mode: 0o644, Size: int64(len(name)), SHA256: digest.FromString(name).Encoded()}
	trees := [][]tarball.File{smallbase.Files()}
	needs := layers.Needs{Kernel: layers.BootFile{Size: 6000}, Initramfs: layers.BootFile{Size: 9000}}
	for _, file := range extra {
		if trees = append(trees, []tarball.File{file}); file.Path == vmlinuz {
			needs.Kernel.Size = int64(len(file.Data))
		}
	}
	trees = append(trees, []tarball.File{
		text(managed, name),
		tarball.Regular(layers.RecordPath("50-a"), 0o600, marshal(t, layers.Record{Format: 1, Config: "50-a", Paths: []layers.Entry{entry}})),
		tarball.Regular(layers.SummaryPath, 0o600, marshal(t, layers.Summary{Format: 1, Configs: []string{"50-a"}})),
	})
	var img smallbase.Image
	for _, files := range trees {
		layer, err := tarball.Pack(tarball.WithParents(files, nil))
		testkit.Must(t, err)
		img.Layers, needs.Layers = append(img.Layers, layer), append(needs.Layers, layer.Needs)
	}
	img.Annotations = map[string]string{layers.AnnotationFormat: "1", layers.AnnotationNeeds: string(marshal(t, needs))}
	return img
}

// publish writes img to a layout whose folder is called name.
func publish(t *testing.T, name string, img smallbase.Image) backend.Request {
	t.Helper()
	written, err := img.Write(filepath.Join(t.TempDir(), name))
	testkit.Must(t, err)
	ref, err := registry.Parse(written)
	testkit.Must(t, err)
	return backend.Request{Ref: ref}
}

func image(t *testing.T, name string, extra ...tarball.File) backend.Request {
	t.Helper()
	return publish(t, name, draft(t, name, extra...))
}

// transcript is a log that another goroutine may read.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) has(phrase string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), phrase)
}

// host is an offline host on a tmpfs of its own.
type host struct {
	*native.Host
	engine *update.Engine
	t      *testing.T
	target string
	log    *transcript
}

func newHost(t *testing.T, options string) *host {
	t.Helper()
	root, log := sysroot.Offline(testkit.Mount(t, "tmpfs", options)), &transcript{}
	programs := func() (hostfiles.Programs, error) {
		return hostfiles.Programs{Applier: []byte("applier"), Init: []byte("init")}, nil
	}
	h := &native.Host{Root: root, Log: notice.New(log), Programs: programs}
	return &host{h, &update.Engine{Backend: h, Log: h.Log}, t, testkit.Scratch(t), log}
}

// running returns a host that has booted each image in turn.
func running(t *testing.T, images ...backend.Request) *host {
	t.Helper()
	h := newHost(t, "size=32m")
	testkit.Must(t, h.install(images[0]))
	h.boot()
	for _, next := range images[1:] {
		h.apply(next, backend.Staged)
		h.boot()
	}
	return h
}

func (h *host) install(request backend.Request) error {
	_, err := h.Install(h.t.Context(), native.InstallOptions{Request: request})
	return err
}

func (h *host) applyWith(opts update.ApplyOptions) (result *backend.Result, err error) {
	err = h.engine.Apply(h.t.Context(), opts, func(applied *update.Applied) error {
		result = applied.Result
		return nil
	})
	return result, err
}

func (h *host) try(request backend.Request, force bool) error {
	_, err := h.applyWith(update.ApplyOptions{Request: request, Force: force})
	return err
}

func (h *host) apply(request backend.Request, want backend.Outcome) *backend.Result {
	h.t.Helper()
	result, err := h.applyWith(update.ApplyOptions{Request: request})
	if testkit.Must(h.t, err); result.Outcome != want {
		h.t.Fatalf("applying %s: %s, want %s", request.Ref, result.Outcome, want)
	}
	return result
}

func (h *host) tryRollback() (result *backend.RollbackResult, err error) {
	err = h.engine.Rollback(h.t.Context(), update.RollbackOptions{}, func(done *update.RolledBack) error {
		result = &done.RollbackResult
		return nil
	})
	return result, err
}

func (h *host) rollback() *backend.RollbackResult {
	h.t.Helper()
	result, err := h.tryRollback()
	testkit.Must(h.t, err)
	return result
}

func (h *host) gc(rollback bool) *backend.Collected {
	h.t.Helper()
	result, err := h.engine.GC(h.t.Context(), rollback)
	testkit.Must(h.t, err)
	return result
}

// boot mounts the next deployment, and returns the name of its image.
func (h *host) boot() string {
	h.t.Helper()
	testkit.Unmount(h.t, h.target)
	_, err := h.Mount(h.target)
	testkit.Must(h.t, err)
	name, _ := os.ReadFile(h.target + managed)
	return string(name)
}

// failBoot does what the loader does to a staged deployment that never comes up.
func (h *host) failBoot() {
	h.t.Helper()
	testkit.Must(h.t, bootloader.Partition{Dir: h.Root.Boot}.MarkBad(h.entries()[0]))
}

func (h *host) entries() []bootloader.Entry {
	h.t.Helper()
	entries, err := bootloader.Partition{Dir: h.Root.Boot}.Entries()
	testkit.Must(h.t, err)
	return entries
}

func (h *host) edit(name, contents string) {
	h.t.Helper()
	testkit.Must(h.t, os.WriteFile(h.target+name, []byte(contents), 0o644))
}

// want compares the status, written as "State/Reason booted staged rollback failed".
func (h *host) want(want string) *backend.Status {
	h.t.Helper()
	status, err := h.engine.Status(h.t.Context())
	testkit.Must(h.t, err)
	got := strings.TrimSuffix(fmt.Sprintf("%s/%s", status.State, status.Reason), "/")
	for _, d := range []*backend.Deployment{status.Booted, status.Staged, status.Rollback, status.Failed} {
		if d == nil {
			got += " -"
		} else {
			got += " " + strings.TrimSuffix(filepath.Base(d.Image), ":latest")
		}
	}
	if got != want {
		h.t.Fatalf("the status is %q, want %q", got, want)
	}
	return status
}

func (h *host) count(pattern string) int {
	found, _ := filepath.Glob(filepath.Join(h.Root.Dir, pattern))
	return len(found)
}

const (
	deploymentDirs = "hostlayer/deployments/*"
	layerDirs      = "hostlayer/storage/overlay/*/diff"
	kernelDirs     = "boot/hostlayer/kernel-*"
)

// unchanged fails the test if do writes to the disk.
func (h *host) unchanged(do func()) {
	h.t.Helper()
	listing := func() (all string) {
		testkit.Must(h.t, filepath.Walk(h.Root.Dir, func(name string, info fs.FileInfo, err error) error {
			if err == nil {
				all += fmt.Sprintln(name, info.Size(), info.ModTime())
			}
			return err
		}))
		return all
	}
	before := listing()
	if do(); listing() != before {
		h.t.Errorf("the disk changed from\n%s\nto\n%s", before, listing())
	}
}

func wantError(t *testing.T, err error, code errdefs.Kind, phrases ...string) {
	t.Helper()
	if errdefs.KindOf(err) != code {
		t.Fatalf("kind %d (%v), want %d", errdefs.KindOf(err), err, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q is not in the error: %v", phrase, err)
		}
	}
}
