// Package adopt makes a running ostree host's files those of its booted image.
// Ostree lets a local file in /etc outrank every image, and never updates /var.
// Nothing here runs bootc or rpm-ostree, so it works early in a boot.
package adopt

import (
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Image is the image in the checkout or the running root at this directory,
// where ostree has moved the image's /etc to /usr/etc.
type Image string

func inCheckout(name string) string {
	if tree.Within(name, "/etc") {
		return "/usr" + name
	}
	return name
}

// Lstat implements tree.FS.
func (i Image) Lstat(name string) (tree.Node, error) { return safefs.Dir(i).Lstat(inCheckout(name)) }

// List implements tree.FS.
func (i Image) List(dir string) ([]string, error) { return safefs.Dir(i).List(inCheckout(dir)) }

// ReadFile implements tree.FS.
func (i Image) ReadFile(name string) ([]byte, error) {
	return safefs.Dir(i).ReadFile(inCheckout(name))
}

// Locate lets safefs.Open stream a file.
func (i Image) Locate(name string) (string, error) { return string(i) + inCheckout(name), nil }

// Grants gives the drift check what the nodes lack.
func (i Image) Grants(name string) (map[string]string, error) {
	return safefs.Dir(i).Grants(inCheckout(name))
}

// Contents reads what the image says about itself.
func (i Image) Contents() (*layers.Contents, error) {
	contents, err := layers.ReadContents(i.ReadFile)
	return contents, host.AsRoot(err)
}

// System is a running host with its booted image.
type System struct {
	// Host finds and undoes drift. Its records leave out what the MCO owns.
	*drift.Host
	top string
	// mco is nil on a host that has none.
	mco *claims
	log *notice.Log
}

// Open reads the host whose root is top, and writes nothing.
func Open(top string, log *notice.Log) (*System, error) {
	root := safefs.Dir(top)
	contents, err := Image(top).Contents()
	if err != nil {
		return nil, err
	}
	mco, err := readClaims(root)
	if err != nil {
		return nil, err
	}
	mco.yield(contents)
	job := &statefiles.Job{
		Image: Image(top), Contents: contents, Deployment: bootedID(top),
		Host: root, Dest: root, Disowned: mco.has, Log: log,
	}
	booted := &drift.Host{State: job, Etc: safefs.Dir(filepath.Join(top, "etc")), View: func() tree.FS { return root }}
	return &System{Host: booted, top: top, mco: mco, log: log}, nil
}
