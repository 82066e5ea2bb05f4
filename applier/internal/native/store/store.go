// Package store keeps unpacked layers in a containers/storage overlay store of
// the applier's own. Each is kept by its diff ID and has no parent, so it serves
// any image, at any height.
//
// The library neither verifies nor syncs what it unpacks. A layer is therefore
// present only once it has our marker, and all that has none is garbage. The
// caller keeps other writers away.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containers/storage"
	"github.com/containers/storage/pkg/reexec"
	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

const (
	storeDir  = "storage"
	driver    = "overlay"
	markerDir = "verified"
	// indexDir has the library's list of layers, and their tar headers.
	indexDir = driver + "-layers"
)

// Init must be the first call of a program that uses a Store. The library may
// start a copy of the program; Init returns true in that copy, which then has
// nothing left to do.
func Init() bool {
	// Under a stricter mask, a layer's root would be closed to all but root.
	syscall.Umask(0o022)
	// The library logs failures that it also returns.
	logrus.SetOutput(io.Discard)
	return reexec.Init()
}

// Store is a host's layers. Looking at it writes nothing.
type Store struct {
	root *sysroot.Root
	// listing is held while a pull changes the list of layers in storage.
	listing sync.Mutex
	storage storage.Store
	// committer and stamp are those of the current pull.
	committer *committer
	stamp     time.Time
}

// New returns the store of root, which need not exist yet.
func New(root *sysroot.Root) *Store { return &Store{root: root} }

// Locate returns where a layer is, or will be once it is pulled.
func Locate(diffID digest.Digest) sysroot.Layer {
	return sysroot.Layer{DiffID: diffID.String(), Dir: filepath.Join(storeDir, driver, diffID.Encoded(), "diff")}
}

// Has reports whether a layer is known to be verified and on disk for good.
func (s *Store) Has(diffID digest.Digest) bool {
	present, _ := s.has(diffID)
	return present
}

func (s *Store) has(diffID digest.Digest) (bool, error) {
	if marked, err := host.Exists(s.path(markerDir, diffID.Encoded())); !marked {
		return false, err
	}
	return host.Exists(s.root.Path(Locate(diffID).Dir))
}

func (s *Store) path(names ...string) string {
	return filepath.Join(s.root.Path(storeDir), filepath.Join(names...))
}

// ErrNotRoot refuses an ordinary user.
var ErrNotRoot = errors.New("changing a host needs root")

// CheckWritable explains why this process cannot keep layers in dir.
func CheckWritable(dir string) error {
	if os.Geteuid() != 0 {
		return ErrNotRoot
	}
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return fmt.Errorf("%s is on overlayfs, which cannot hold layers: choose a directory on ext4, xfs or tmpfs", dir)
	}
	return nil
}

// CheckPath refuses a directory that cannot stand in the options of an overlay,
// where the library puts it to learn whether the kernel has that filesystem.
func CheckPath(dir string) error {
	if strings.ContainsAny(dir, `,:\`) {
		return errdefs.Errorf(errdefs.BadInput, "layers cannot be kept below %s, since that path has a comma, a colon or a backslash: use one without", dir)
	}
	return nil
}

func (s *Store) open() error {
	if s.storage != nil {
		return nil
	}
	if err := os.MkdirAll(s.path(markerDir), 0o700); err != nil {
		return err
	}
	if err := s.DropDamagedIndex(); err != nil {
		return err
	}
	runRoot := filepath.Join(s.root.Run, "hostlayer", storeDir)
	if err := os.MkdirAll(filepath.Dir(runRoot), 0o755); err != nil {
		return err
	}
	defer ignoreStorageConf()()
	opened, err := storage.GetStore(storage.StoreOptions{
		GraphRoot: s.path(), RunRoot: runRoot, GraphDriverName: driver,
		GraphDriverOptions: []string{"overlay.skip_mount_home=true"},
	})
	if err != nil {
		// The library would remember a probe that failed on a full disk as "no overlayfs".
		_ = os.RemoveAll(filepath.Join(runRoot, driver))
		return cmp.Or(CheckPath(s.root.Dir), fmt.Errorf("open the layer store %s: %w", s.path(), typed(err)))
	}
	s.storage = opened
	return nil
}

// ignoreStorageConf hides podman's settings, which the library reads even when
// it is given all its options, and fails on if they are damaged.
func ignoreStorageConf() (restore func()) {
	const name = "CONTAINERS_STORAGE_CONF"
	before, wasSet := os.LookupEnv(name)
	_ = os.Setenv(name, os.DevNull)
	return func() {
		if _ = os.Unsetenv(name); wasSet {
			_ = os.Setenv(name, before)
		}
	}
}

// typed gives a full disk its errno back, where the library reports only text.
func typed(err error) error {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		if err != nil && !errors.Is(err, errno) && strings.Contains(err.Error(), errno.Error()) {
			return errno
		}
	}
	return err
}

// mark makes layers present. One syncfs serves them all.
func (s *Store) mark(diffIDs []digest.Digest) error {
	if len(diffIDs) == 0 {
		return nil
	}
	if err := durable.SyncFS(s.path()); err != nil {
		return err
	}
	for _, diffID := range diffIDs {
		if err := os.WriteFile(s.path(markerDir, diffID.Encoded()), nil, 0o600); err != nil {
			return err
		}
	}
	return durable.SyncDir(s.path(markerDir))
}

// unmark makes layers absent, for good, before their files go.
func (s *Store) unmark(diffIDs []digest.Digest) error {
	removed := false
	for _, diffID := range diffIDs {
		err := os.Remove(s.path(markerDir, diffID.Encoded()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		removed = removed || err == nil
	}
	if !removed {
		return nil
	}
	return durable.SyncDir(s.path(markerDir))
}
