package tool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

type bootc struct {
	run     Runner
	version version
}

func (bootc) Name() string { return "bootc" }

func (b bootc) CheckVersion() error { return b.version.check(b.Name()) }

func (b bootc) takesRemote() bool { return b.version.before("1.1.5") }

// keeps reports whether an update would have all that d, which may be nil, has beside its image.
func (b bootc) keeps(d *Deployment) bool {
	return d == nil || !d.incompatible && (d.Ref.Remote == "" || b.takesRemote())
}

func (b bootc) State(ctx context.Context) (*State, error) {
	args := []string{"status", "--format=json", "--format-version=1"}
	if b.version.before("0.1.15") {
		args = []string{"status", "--json"}
	}
	answer, err := b.run.ask(ctx, "bootc", args...)
	if err != nil {
		return nil, err
	}
	s, err := parseBootc(answer)
	if err != nil {
		return nil, fmt.Errorf("read the answer of `bootc status`: %w", err)
	}
	if s.Booted != nil && s.Booted.Stateroot == "" {
		stateroot := b.findStateroot(s)
		for _, d := range s.All() {
			d.Stateroot = stateroot
		}
	}
	return s, nil
}

// findStateroot is for releases before 1.3.0, which do not name it, and list only the booted one's deployments.
func (b bootc) findStateroot(s *State) (found string) {
	inUse, _ := os.Stat(filepath.Join(b.run.Top, "etc"))
	stateroots, _ := os.ReadDir(filepath.Join(b.run.Top, deployDir))
	for _, stateroot := range stateroots {
		stat := func(d Deployment, name string) fs.FileInfo {
			d.Stateroot = stateroot.Name()
			info, _ := os.Stat(filepath.Join(b.run.Top, d.Dir(), name))
			return info
		}
		if os.SameFile(inUse, stat(*s.Booted, "etc")) {
			return stateroot.Name()
		}
		// A transient /etc is no checkout's.
		if !slices.ContainsFunc(s.All(), func(d *Deployment) bool { return stat(*d, "usr") == nil }) {
			found = stateroot.Name()
		}
	}
	return found
}

func (b bootc) Stage(ctx context.Context, s *State, ref Reference) error {
	args := []string{"switch", "--transport", ref.Transport}
	switch {
	case ref.Remote != "" && !b.takesRemote():
		return errdefs.Errorf(errdefs.Refused, "this host verifies its image with the ostree remote %q, which bootc cannot keep since 1.1.5, and it has no rpm-ostree: require signatures in /etc/containers/policy.json, and run `bootc switch --enforce-container-sigpolicy` once", ref.Remote)
	case ref.Remote != "":
		args = append(args, "--ostree-remote", ref.Remote)
	case ref.Enforced:
		args = append(args, "--enforce-container-sigpolicy")
	}
	inForce := cmp.Or(s.Staged, s.Booted)
	if inForce.Locked {
		if err := b.Unstage(ctx); err != nil {
			return err
		}
		inForce = s.Booted
	}
	// A switch to the reference in force pulls nothing, though a local image may have changed.
	if inForce.Ref == ref {
		return b.change(ctx, "upgrade")
	}
	return b.change(ctx, append(args, ref.Name)...)
}

// Unstage goes to ostree, since bootc has no such command. A staged deployment is always the first.
func (b bootc) Unstage(ctx context.Context) error {
	return b.run.do(ctx, "ostree", "admin", "undeploy", "0")
}

func (b bootc) Swap(ctx context.Context) error {
	s, err := b.State(ctx)
	if err != nil {
		return err
	}
	// bootc refuses a plain commit or one with layered packages, which is what many hosts come from.
	if other := (rpmOstree{run: b.run}); s.Rollback != nil && s.Rollback.Digest == "" && b.run.Has(other.Name()) {
		return other.Swap(ctx)
	}
	return b.change(ctx, "rollback")
}

// change takes back the request for a reboot that bootc leaves for kured. The
// result is not checked yet, and a maintenance window may be closed.
func (b bootc) change(ctx context.Context, args ...string) error {
	sentinel := filepath.Join(b.run.Top, "run/reboot-required")
	if _, err := os.Lstat(sentinel); errors.Is(err, fs.ErrNotExist) {
		defer func() { _ = os.Remove(sentinel) }()
	}
	return b.run.do(ctx, "bootc", args...)
}

func (b bootc) Clean(ctx context.Context, drop *Deployment) error {
	if drop != nil {
		index, err := indexOf(ctx, b.run, drop)
		if err == nil {
			err = b.run.do(ctx, "ostree", "admin", "undeploy", index)
		}
		if err != nil {
			return err
		}
	}
	// An image's layers have refs of their own, which only bootc drops. It promises nothing about this command.
	if err := b.run.do(ctx, "bootc", "internals", "cleanup"); err != nil {
		b.run.Log.Warnf("unused images keep their layers until the next update: %v", err)
	}
	return b.run.do(ctx, "ostree", "admin", "cleanup")
}

// indexIn finds d in the output of `ostree admin status`, or returns -1. bootc
// does not tell where the deployments of another stateroot stand.
func indexIn(list string, d *Deployment) int {
	return slices.IndexFunc(regexp.MustCompile(`(?m)^[* ] (\S+) ([0-9a-f]{64}\.\d+)`).FindAllStringSubmatch(list, -1), func(line []string) bool {
		return line[2] == d.Checksum+"."+strconv.Itoa(d.Serial) && (d.Stateroot == "" || line[1] == d.Stateroot)
	})
}

type bootcEntry struct {
	Image *struct {
		Image struct {
			Image, Transport string
			Signature        json.RawMessage
		}
		ImageDigest string
	}
	Incompatible, Pinned, DownloadOnly bool
	Ostree                             struct {
		Stateroot, Checksum string
		DeploySerial        int
	}
}

func parseBootc(answer []byte) (*State, error) {
	var host struct {
		Kind   string
		Status struct {
			Staged, Booted, Rollback *bootcEntry
			OtherDeployments         []*bootcEntry
			RollbackQueued           bool
		}
	}
	if err := json.Unmarshal(answer, &host); err != nil {
		return nil, err
	}
	if host.Kind != "BootcHost" {
		return nil, fmt.Errorf("its kind is %q, not BootcHost", host.Kind)
	}
	var failure error
	convert := func(entry *bootcEntry) *Deployment {
		if entry == nil {
			return nil
		}
		d := &Deployment{
			Stateroot: entry.Ostree.Stateroot, Checksum: entry.Ostree.Checksum, Serial: entry.Ostree.DeploySerial,
			Locked: entry.DownloadOnly, Pinned: entry.Pinned, incompatible: entry.Incompatible,
		}
		if image := entry.Image; image != nil {
			signature, err := parseSignature(image.Image.Signature)
			d.Ref, d.Digest = Reference{image.Image.Transport, image.Image.Image, signature}, image.ImageDigest
			failure = cmp.Or(failure, err)
		}
		return d
	}
	status := host.Status
	s := &State{Staged: convert(status.Staged), Booted: convert(status.Booted), Rollback: convert(status.Rollback)}
	s.RollbackQueued = status.RollbackQueued && s.Rollback != nil
	for _, entry := range status.OtherDeployments {
		s.Others = append(s.Others, convert(entry))
	}
	return s, failure
}

// parseSignature refuses a mode that it does not know, which an update would turn off.
func parseSignature(raw json.RawMessage) (Signature, error) {
	switch string(raw) {
	case "", "null", `"insecure"`:
		return Signature{}, nil
	case `"containerPolicy"`:
		return Signature{Enforced: true}, nil
	}
	var mode struct{ OstreeRemote string }
	if json.Unmarshal(raw, &mode) != nil || mode.OstreeRemote == "" {
		return Signature{}, fmt.Errorf("the signature mode %s is unknown: use a newer hostlayer-applier", raw)
	}
	return Signature{Remote: mode.OstreeRemote}, nil
}
