package base

import (
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/layers"
)

// Limits, far above any real OS image. Past one, the base is refused.
const (
	// maxLayerPaths counts entries and the directories that they imply.
	maxLayerPaths = 1_000_000
	maxImagePaths = 2_000_000
	// maxLayerText counts names, link targets and xattrs.
	maxLayerText = 128 << 20
	// maxImageText counts the bytes of kept files as well.
	maxImageText = 512 << 20
	maxPath      = 4096
	maxDepth     = 256
	maxFileSize  = 1 << 40
	// maxRead bounds the bytes fetched from outside the index, which stay in memory.
	maxRead = 1 << 30
)

// Past these, a file's bytes stay out of the index and are fetched when asked for.
const (
	maxKeptFile  = 1 << 20
	maxKeptLayer = 32 << 20
)

func refuse(format string, args ...any) error {
	return errdefs.Errorf(errdefs.BadInput, format+": rebuild the base, or use another", args...)
}

type kind uint8

const (
	kindFile kind = iota
	kindDir
	kindSymlink
	kindHardLink
	kindOther
	// The path of a whiteout is what it hides; that of an opaque marker, its directory.
	kindWhiteout
	kindOpaque
	kindCount
)

// entry is one header of a layer.
type entry struct {
	// path is clean and absolute, as is a hard link's target.
	path, target string
	// data is all of the file, or empty.
	data string
	// sum is the SHA-256 in hex, for what may be a kernel or an initramfs.
	sum string
	// xattrs holds names and values in turn, sorted by name.
	xattrs   []string
	size     int64
	uid, gid uint32
	mode     uint16
	kind     kind
}

func (e *entry) hasData() bool { return int64(len(e.data)) == e.size }

// textSize is what the entry holds in memory besides itself and its data.
func (e *entry) textSize() int {
	const stringHeader = 16
	size := len(e.path) + len(e.target)
	for _, text := range e.xattrs {
		size += stringHeader + len(text)
	}
	return size
}

// layer is the index of one blob. It depends on nothing else, so it can be cached.
type layer struct {
	digest, diffID digest.Digest
	needs          layers.LayerNeeds
	// entries are in the order of the stream.
	entries []entry
	// kept is the size of all the entries' data.
	kept int64
}

func (l *layer) hasRoomFor(e *entry) bool {
	return e.size <= maxKeptFile && l.kept+e.size <= maxKeptLayer
}

var (
	unitSuffixes = []string{
		".service", ".socket", ".target", ".timer", ".path", ".mount", ".automount", ".swap", ".slice", ".device", ".preset",
	}
	// These are matched below any parent, since /lib and /usr/etc hold them too.
	keptFiles = []string{
		"/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow", "/etc/subuid", "/etc/subgid", "/lib/passwd", "/lib/group",
		"/etc/login.defs", "/etc/default/useradd", "/etc/nsswitch.conf", "/etc/shells", "/etc/machine-id", "/etc/fstab",
		"/os-release", "/ssh/sshd_config", "/selinux/config", "/ostree/prepare-root.conf", layers.SummaryPath, pkgdb.DpkgStatus,
	}
	keptDirs = []string{
		"/systemd/system/", "/systemd/system.control/", "/systemd/system.attached/", "/sysusers.d/",
		"/ssh/sshd_config.d/", "/bootc/kargs.d/", "/os.release.d/", "/etc/skel/",
	}
)

// wantsData reports whether a build commonly reads the file. A change to the
// rule needs no new cache version: what an old entry lacks is fetched.
func wantsData(name string) bool {
	return slices.Contains(unitSuffixes, path.Ext(name)) ||
		slices.ContainsFunc(keptFiles, func(file string) bool { return strings.HasSuffix(name, file) }) ||
		slices.ContainsFunc(keptDirs, func(dir string) bool { return strings.Contains(name, dir) })
}

// wantsSum reports whether the file may be a kernel or an initramfs.
func wantsSum(name string) bool {
	file := path.Base(name)
	return (strings.HasPrefix(file, "vmlinu") || strings.HasPrefix(file, "initr")) &&
		(strings.HasPrefix(name, "/boot/") || strings.Contains(name, "/lib/modules/") || strings.Contains(name, "/ostree-boot/"))
}
