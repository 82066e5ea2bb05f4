package render

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const prepareRootPath = "/usr/lib/ostree/prepare-root.conf"

var overlayRoot = regexp.MustCompile(`(?i)\[composefs\][^\[]*\benabled\s*=\s*(true|yes|1|maybe|signed|verity)|\[root\][^\[]*\btransient\s*=\s*(true|yes|1)`)

// MarksOstree reports whether a base's labels mark it for bootc or rpm-ostree.
func MarksOstree(labels map[string]string) bool {
	return slices.ContainsFunc([]string{"containers.bootc", "ostree.bootable"}, func(key string) bool {
		marked, _ := strconv.ParseBool(labels[key]) // Anything else is no mark.
		return marked
	})
}

func hasOstreeLayout(base tree.Memory) bool {
	link, _ := base.Node("/ostree")
	return link.Type == layers.TypeSymlink || exists(base, "/sysroot/ostree")
}

// writeKernelArguments writes the file even with no arguments: bootc removes
// none of the old ones if the new image has no kargs.d.
func (r *renderer) writeKernelArguments(applier bool) {
	var quoted []string
	seen := map[string]bool{}
	for _, arg := range r.spec.KernelArguments {
		// OpenShift's multipath setup sets root=, which only a native host refuses.
		if err := kargs.CheckImage(arg.Text); err != nil && applier && r.hasBase && !r.ostree {
			r.problems.Errorf(arg.Place, "%v", err)
			continue
		} else if err != nil && !r.ostree {
			r.problems.Warnf(arg.Place, "only an ostree host will take this image, since %v", err)
		}
		if seen[arg.Text] && r.ostree {
			r.problems.Report(problem.Ostree, arg.Place, "", "bootc drops the repeat of kernel argument %q: remove it, or set it on the host if its position matters", arg.Text)
		}
		seen[arg.Text] = true
		r.summary.KernelArguments = append(r.summary.KernelArguments, arg.Text)
		quoted = append(quoted, tomlString(arg.Text))
	}
	r.generate(layers.KargsPath, fmt.Appendf(nil, "kargs = [%s]\n", strings.Join(quoted, ", ")))
}

func tomlString(text string) string {
	quoted := []byte{'"'}
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			quoted = append(quoted, '\\', byte(c))
		case c < ' ' || c == 0x7f:
			quoted = fmt.Appendf(quoted, `\u%04X`, c)
		default:
			quoted = append(quoted, string(c)...)
		}
	}
	return string(append(quoted, '"'))
}

// checkDelivery reports what is in the image and might not reach a host.
func (r *renderer) checkDelivery(applier bool) {
	for _, e := range r.view.entries {
		switch {
		case e.Implied || e.at.Config == "":
		case !layers.IsState(e.Path):
			if r.ostree {
				r.checkOstreeImport(e)
				r.checkBootcLints(e)
			}
		case !applier && r.ostree:
			r.problems.Errorf(e.at, "%s is machine state, which on an ostree host only the applier delivers: %v, or move the path to /etc or /usr", e.Path, ErrNeedsApplier)
		case !applier:
			r.problems.Report(problem.StateNoApplier, e.at, e.Path, "%s is machine state, and arrives only on hosts that run the applier: %v, or move the path to /etc or /usr", e.Path, ErrNeedsApplier)
		}
	}
}

func (r *renderer) checkOstreeImport(e *entry) {
	old, _ := r.view.below.Node(e.Path)
	if e.Type == layers.TypeDir && old.Exists() && old.Type != layers.TypeDir {
		r.problems.Notef(e.at, "a directory in place of the base's %s at %s needs ostree 2024.5 or later on the hosts", old.Type, e.Path)
	}
	switch {
	case e.Type == layers.TypeFile && len(e.data) == 0 && slices.Contains([]string{"/etc/hostname", "/etc/resolv.conf"}, e.Path):
		r.problems.Report(problem.Ostree, e.at, e.Path, "bootc drops an empty %s: give it contents, or remove it", e.Path)
	case e.Type == layers.TypeDir && old.Type == layers.TypeDir && (old.Mode != e.Mode || old.UID != e.UID || old.GID != e.GID):
		r.problems.Report(problem.Ostree, e.at, e.Path, "ostree keeps the base's mode and owner of the directory %s: change them in the base", e.Path)
	case !tree.Within(e.Path, "/usr") && !tree.Within(e.Path, "/etc") && !hasOverlayRoot(r.view.below):
		r.problems.Report(problem.Ostree, e.at, e.Path, "ostree drops %s, since the base enables neither composefs nor a transient root: move it to /etc, /usr or /var", e.Path)
	}
}

// checkOstreeLink is for a settled link. An older importer moves etc to usr/etc, and not the targets of hard links.
func (r *renderer) checkOstreeLink(e *entry) {
	if r.ostree && e.Type == layers.TypeHardlink && tree.Within(e.Target, "/etc") {
		r.problems.Notef(e.at, "the hard link %s needs rpm-ostree 2024.7 or later, or bootc, on the hosts: for an older one, use a symlink", e.Path)
	}
}

// hasOverlayRoot reports whether ostree mounts the image's root, and not just /usr.
func hasOverlayRoot(base tree.Memory) bool {
	settings, _ := tree.Read(base, prepareRootPath)
	return overlayRoot.Match(settings)
}

// ErrNeedsApplier stands in a message for the fix of building with the applier.
var ErrNeedsApplier = errors.New("build with the applier")
