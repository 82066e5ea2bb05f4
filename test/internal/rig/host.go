package rig

import (
	"path/filepath"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// Host is an offline host in a scratch folder.
type Host struct {
	t       testing.TB
	Sysroot string
	// Root is where Boot mounts the host's root.
	Root Tree
}

// Status is what `hostlayer-applier status --json` prints.
type Status struct {
	State, Reason, Message           string
	Booted, Staged, Rollback, Failed *Deployment
}

// Deployment is an image on a host.
type Deployment struct{ Image, Digest, IndexDigest string }

// ID returns the digest, or "" for no deployment.
func (d *Deployment) ID() string {
	if d == nil {
		return ""
	}
	return d.Digest
}

// NewHost returns a host with nothing installed.
func NewHost(t testing.TB) *Host {
	t.Helper()
	testkit.NeedRoot(t)
	return HostAt(t, testkit.Scratch(t))
}

// HostAt returns the host whose physical root is sysroot.
func HostAt(t testing.TB, sysroot string) *Host {
	return &Host{t: t, Sysroot: sysroot, Root: Tree{t, testkit.Scratch(t)}}
}

// Installed returns a host that has booted image.
func Installed(t testing.TB, image Image) *Host {
	t.Helper()
	host := NewHost(t)
	host.Pull("install", image).Want(t, 0)
	host.Boot()
	return host
}

// Applier returns the path of the hostlayer-applier program.
func Applier(t testing.TB) string { return filepath.Join(testkit.Programs(t), "hostlayer-applier") }

// Run runs the applier on this host.
func (h *Host) Run(args ...string) testkit.Result {
	h.t.Helper()
	return testkit.Run(h.t, Applier(h.t), append([]string{"--sysroot", h.Sysroot}, args...)...)
}

// Pull runs `install` or `apply` with an image.
func (h *Host) Pull(command string, image Image, flags ...string) testkit.Result {
	h.t.Helper()
	return h.Run(append([]string{command, "--tls-verify=false", image.Image}, flags...)...)
}

// Shutdown unmounts the root.
func (h *Host) Shutdown() {
	h.t.Helper()
	testkit.Unmount(h.t, h.Root.Dir)
}

// Boot shuts the host down if it is up, and activates the next deployment.
func (h *Host) Boot() testkit.Result {
	h.t.Helper()
	h.Shutdown()
	return h.Run("mount", h.Root.Dir).Want(h.t, 0)
}

// Update applies image and boots it.
func (h *Host) Update(image Image, flags ...string) {
	h.t.Helper()
	h.Pull("apply", image, flags...).Want(h.t, 0)
	h.Boot()
	if booted := h.Status().Booted.ID(); booted != image.Digest {
		h.t.Fatalf("booted %s, want %s", booted, image.Digest)
	}
}

// Status returns the host's status.
func (h *Host) Status() Status {
	h.t.Helper()
	return Decode[Status](h.t, h.Run("status", "--json").Want(h.t, 0).Stdout)
}

// Disk returns the physical root, for looking at what is stored.
func (h *Host) Disk() Tree { return Tree{h.t, h.Sysroot} }
