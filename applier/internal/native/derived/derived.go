// Package derived knows the files in /etc that follow from other files. Each
// deployment has its own, in a layer between its image and its local changes, so
// that none of them is ever taken for a local edit.
//
// ldconfig runs at every first activation, and the tools for the CA bundle and hwdb.bin only
// where a config, a later layer or the host has changed their input. The files
// 00-hostlayer-paths.conf and zz-hostlayer-modes.conf in /etc/tmpfiles.d keep the base's
// lines off the configs' paths.
package derived

import (
	"cmp"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Tool is a program of the image that makes derived files.
type Tool struct {
	// Makes names the result in a message.
	Makes   string
	Command []string
	// Outputs is where the tool writes.
	Outputs []string
	// results are the places at which an image may have the main output.
	results []string
	// inputs is nil for a tool that is quicker to run than to ask about.
	inputs []string
	// entries is about how many directories and small files come with the main output.
	entries int64
}

const (
	certDir     = "/etc/ssl/certs"
	certBundle  = certDir + "/ca-certificates.crt"
	javaCerts   = certDir + "/java/cacerts"
	extracted   = "/etc/pki/ca-trust/extracted"
	trustBundle = extracted + "/pem/tls-ca-bundle.pem"
	linkCache   = "/etc/ld.so.cache"
	// Hwdb is the hardware database of a host whose image has none, or a stale one.
	Hwdb = "/etc/udev/hwdb.bin"
)

var certSources = []string{"/usr/share/ca-certificates", "/usr/local/share/ca-certificates"}

var tools = []Tool{
	// It comes first, since the others may need a library. The links that -X leaves out would be in /usr.
	{Makes: "the linker cache", Command: []string{"ldconfig", "-X"}, Outputs: []string{linkCache}, results: []string{linkCache}},
	{
		Makes: "the CA bundle", Command: []string{"update-ca-certificates"}, Outputs: []string{certDir}, results: []string{certBundle},
		inputs: append([]string{"/etc/ca-certificates.conf", "/etc/ca-certificates"}, certSources...), entries: 32,
	},
	{
		Makes: "the CA bundle", Command: []string{"update-ca-trust", "extract"}, Outputs: []string{extracted},
		results: []string{trustBundle},
		inputs:  []string{"/etc/pki/ca-trust/source", "/usr/share/pki/ca-trust-source"}, entries: 1024,
	},
	{
		Makes: "the hardware database", Command: []string{"systemd-hwdb", "update"}, Outputs: []string{Hwdb},
		results: []string{Hwdb, "/usr/lib/udev/hwdb.bin"}, inputs: []string{"/etc/udev/hwdb.d", "/usr/lib/udev/hwdb.d"}, entries: 1,
	},
}

// Bundles returns the CA bundles, to which people also add by hand.
func Bundles() []string {
	return []string{certBundle, javaCerts, trustBundle, extracted + "/java/cacerts"}
}

// Path is where tools are looked for, and their own PATH.
const Path = "/usr/sbin:/usr/bin:/sbin:/bin"

var hashLink = regexp.MustCompile(`^[0-9a-f]{8}\.[0-9]+$`)

// Is reports whether a tool makes what view has at name. A certificate that was
// put into /etc/ssl/certs by hand is not derived, and neither are the links to it.
func Is(view tree.FS, name string) bool {
	if name == certBundle || name == javaCerts || name == linkCache || name == Hwdb || tree.Within(name, extracted) {
		return true
	}
	if path.Dir(name) != certDir {
		return false
	}
	node, _ := view.Lstat(name)
	if hashLink.MatchString(path.Base(name)) && node.Type == layers.TypeSymlink && !strings.Contains(node.Target, "/") {
		if node, _ = view.Lstat(path.Join(certDir, node.Target)); !node.Exists() {
			return true
		}
	}
	return slices.ContainsFunc(certSources, func(dir string) bool { return tree.Within(node.Target, dir) })
}

// Plan is what a deployment's layer of derived files gets.
type Plan struct {
	// Tools have their program's path in the image.
	Tools []Tool
	// Hide holds the files that a container build left empty.
	Hide []string
	// Files are made by hostlayer itself.
	Files map[string][]byte
	// Needs estimates the room for all that.
	Needs layers.Usage
}

// Empty reports whether the image's files will do.
func (p *Plan) Empty() bool { return len(p.Tools)+len(p.Hide)+len(p.Files) == 0 }

// TouchesInputs reports whether configs, or the local changes in upper, have a part in a costly derived file.
func TouchesInputs(contents *layers.Contents, upper string) bool {
	managed := contents.Managed()
	for _, tool := range tools {
		for _, input := range tool.inputs {
			if slices.ContainsFunc(managed, func(m layers.Managed) bool { return tree.Within(m.Path, input) }) {
				return true
			}
			if inEtc, ok := strings.CutPrefix(input, "/etc/"); ok {
				if _, err := os.Lstat(path.Join(upper, inEtc)); err == nil {
					return true
				}
			}
		}
	}
	return false
}

// Survey plans for the image in layerDirs, the lowest first, with the local changes in upper.
func Survey(layerDirs []string, upper string, contents *layers.Contents) (*Plan, error) {
	s := &survey{
		view: layerfs.View(layerDirs...).Cover("/etc", upper), heights: append(slices.Clone(layerDirs), upper),
		managed: contents.Managed(),
	}
	p := &Plan{Tools: s.staleTools(), Hide: s.placeholders()}
	var err error
	p.Files, err = tmpfilesOverrides(layerfs.View(layerDirs...), s.view, s.managed)
	for _, tool := range p.Tools {
		// The result may grow a little.
		size := s.result(tool).size
		p.Needs = p.Needs.Plus(host.FileNeeds(size + size/16)).Plus(host.BlockNeeds(tool.entries))
	}
	for _, data := range p.Files {
		p.Needs = p.Needs.Plus(host.FileNeeds(int64(len(data)))).Plus(host.BlockNeeds(1))
	}
	if !p.Empty() {
		p.Needs = p.Needs.Plus(host.BlockNeeds(1)).Plus(Overhead)
	}
	return p, cmp.Or(s.err, err)
}

// Overhead is what a layer takes beside its /etc: its own directory, the overlay's scratch space, and whiteouts.
var Overhead = host.BlockNeeds(3).Plus(layers.Usage{Inodes: 3})

func (s *survey) isManaged(name string) bool {
	return slices.ContainsFunc(s.managed, func(m layers.Managed) bool { return m.Path == name })
}

func (s *survey) staleTools() (stale []Tool) {
	for _, tool := range tools {
		if program := s.find(tool.Command[0]); program != "" && !s.isManaged(tool.results[0]) && s.isStale(tool) {
			tool.Command = append([]string{program}, tool.Command[1:]...)
			stale = append(stale, tool)
		}
	}
	return stale
}

func (s *survey) placeholders() []string {
	return slices.DeleteFunc([]string{"/etc/hostname", "/etc/resolv.conf"}, func(name string) bool {
		f := s.stat(name)
		return !f.regular || f.size > 0 || f.height == len(s.heights)-1 || s.isManaged(name)
	})
}

type survey struct {
	view *layerfs.Stack
	// heights holds the directories that make up the view, the lowest first.
	heights []string
	managed []layers.Managed
	err     error
}

// file is where and when a path was written. A missing one has the height -1.
type file struct {
	height     int
	size, time int64
	regular    bool
}

func (s *survey) note(err error) { s.err = cmp.Or(s.err, tree.IgnoreMissing(err)) }

func (s *survey) height(onDisk string) int {
	return slices.IndexFunc(s.heights, func(dir string) bool { return tree.Within(onDisk, dir) })
}

func (s *survey) stat(name string) file {
	onDisk, err := s.view.Locate(name)
	var info os.FileInfo
	if err == nil {
		info, err = os.Lstat(onDisk)
	}
	if s.note(err); err != nil {
		return file{height: -1}
	}
	return file{s.height(onDisk), info.Size(), info.ModTime().Unix(), info.Mode().IsRegular()}
}

func (s *survey) find(program string) string {
	for dir := range strings.SplitSeq(Path, ":") {
		_, node, err := tree.Stat(s.view, dir+"/"+program)
		if s.note(err); node.Type == layers.TypeFile && node.Mode&0o100 != 0 {
			return dir + "/" + program
		}
	}
	return ""
}

func (s *survey) result(tool Tool) (found file) {
	for _, name := range tool.results {
		if found = s.stat(name); found.height >= 0 {
			break
		}
	}
	return found
}

// isStale reports whether an input was written after the result: in a higher
// layer, on the host, or later in the same layer.
func (s *survey) isStale(tool Tool) bool {
	result := s.result(tool)
	stale := tool.inputs == nil || result.height < 0
	visit := func(name string, _ tree.Node) error {
		// A directory is as high as the last layer that added to it, or deleted from it.
		f := s.stat(name)
		stale = stale || f.height > result.height || f.height == result.height && f.regular && f.time > result.time
		return nil
	}
	for _, input := range tool.inputs {
		if s.note(visit(input, tree.Node{})); !stale {
			s.note(tree.Walk(s.view, input, visit))
		}
	}
	return stale
}
