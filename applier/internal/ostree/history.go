package ostree

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const (
	historyPath = "/var/lib/hostlayer/ostree.json"
	// ostree-boot-complete.service deletes failureStamp before the health check ends, so Adopt copies it.
	failureStamp = "/boot/ostree/finalize-failure.stamp"
	keptStamp    = "/run/" + runDir + "/finalize-failure"
	// maxImages keeps the file small. The oldest are forgotten.
	maxImages = 100
)

// history is what the tools do not remember. It is in /var, which all deployments share.
type history struct {
	Format int `json:"format"`
	// Images run from the oldest to the one that was staged or judged last.
	Images []*image `json:"images"`
	// Update is the one that is under way, from before its staging until its verdict.
	Update *update `json:"update,omitempty"`
	// Failed is the digest of the last update, if that failed and nothing has answered it.
	Failed string `json:"failed,omitempty"`
	// Rebooted is the deployment that was rebooted for a change in /etc, until it has booted without one.
	Rebooted string `json:"rebooted,omitempty"`
	// Arrival is noted once, by the first Adopt.
	Arrival arrival `json:"arrival,omitempty"`
}

type image struct {
	// Number rises with each staging. It is 0 for what another program has deployed.
	Number int `json:"number,omitempty"`
	// Name is the reference that was asked for. The tools know only the one by digest.
	Name        string `json:"image"`
	Digest      string `json:"digest"`
	IndexDigest string `json:"indexDigest,omitempty"`
	Healthy     bool   `json:"healthy,omitempty"`
	// Cause says why it last failed, and Refused that the image itself was at fault.
	Cause   string `json:"cause,omitempty"`
	Refused bool   `json:"refused,omitempty"`
}

type update struct {
	// From was booted when To was staged, in the boot with the kernel's ID Boot.
	From string `json:"from"`
	To   string `json:"to"`
	Boot string `json:"boot"`
	// Begun is true until the tool has staged it and we have checked the result.
	Begun bool `json:"begun,omitempty"`
	// Renew stands for staging the booted image again, which the tools refuse:
	// the next boot takes all managed paths over anew.
	Renew bool `json:"renew,omitempty"`
}

func (h *Host) readHistory() (*history, error) {
	var past history
	err := host.ReadDocument(h.path(historyPath), &past)
	if host.IsDamaged(err) {
		h.Log.Warnf("%v; starting a new one, so images that failed before are no longer refused", err)
		return &history{}, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, host.AsRoot(err)
	}
	past.Images = slices.DeleteFunc(past.Images, func(i *image) bool { return i == nil })
	return &past, nil
}

func (h *Host) save(past *history) error {
	past.Format, past.Images = host.FormatVersion, past.Images[max(0, len(past.Images)-maxImages):]
	if err := backup.Prepare(h.path("var")); err != nil {
		return err
	}
	return host.WriteDocument(h.path(historyPath), past)
}

// saveIfPossible is for a step that must work on a full disk.
func (h *Host) saveIfPossible(past *history) {
	if err := h.save(past); err != nil {
		h.Log.Warnf("cannot write %s: %v", historyPath, err)
	}
}

func (h *Host) bootID() (string, error) {
	id, err := os.ReadFile(h.path("proc/sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(id)), tree.IgnoreMissing(err)
}

// find takes either digest, since releases of the tools differ in which they report.
func (p *history) find(digest string) *image {
	for _, known := range slices.Backward(p.Images) {
		if digest != "" && (known.Digest == digest || known.IndexDigest == digest) {
			return known
		}
	}
	return nil
}

// imageOf returns what is known of a deployment's image. A plain ostree commit has its checksum for a digest.
func (p *history) imageOf(d *tool.Deployment) *image {
	digest := cmp.Or(d.Digest, d.Checksum)
	return cmp.Or(p.find(digest), &image{Name: d.Ref.Image(), Digest: digest})
}

// remember makes i the newest image, and returns it.
func (p *history) remember(i *image) *image {
	p.Images = append(slices.DeleteFunc(p.Images, func(known *image) bool { return known.Digest == i.Digest }), i)
	return i
}

func (p *history) nextNumber() (number int) {
	for _, known := range p.Images {
		number = max(number, known.Number)
	}
	return number + 1
}

func (p *history) describe(d *tool.Deployment) *backend.Slot {
	if d == nil {
		return nil
	}
	known := p.imageOf(d)
	// Health is recorded for an image, and not for one deployment of it, so a later failure voids a pass.
	return &backend.Slot{Deployment: *known.summary(), Healthy: known.Healthy && known.Cause == "", Failure: known.Cause, Pinned: d.Pinned}
}

func (i *image) failure() *backend.Deployment {
	failed := i.summary()
	failed.Cause = i.Cause
	return failed
}

func (i *image) summary() *backend.Deployment {
	return &backend.Deployment{Number: i.Number, Image: i.Name, Digest: i.Digest, IndexDigest: i.IndexDigest}
}

// holds reports whether d is a deployment of the image with that digest.
func (p *history) holds(d *tool.Deployment, digest string) bool {
	return d != nil && p.imageOf(d).Digest == digest
}

// observe works out what became of an update from an earlier boot. Ostree
// finishes a staging at shutdown, so only the booted digest shows that it worked.
func (h *Host) observe(s *state) {
	u := s.Update
	if u == nil || u.Boot == s.bootID || s.holds(s.Booted, u.To) {
		return
	}
	s.Update = nil
	wanted := s.find(u.To)
	// Otherwise the pull was cut off, or someone has taken the host elsewhere.
	if wanted == nil || u.Begun || !s.holds(s.Booted, u.From) {
		return
	}
	s.Failed = u.To
	switch stamp := h.shutdownFailure(); {
	case wanted.Refused:
	case len(stamp) > 0:
		wanted.Cause = "ostree could not finish it at shutdown: " + strings.TrimSpace(string(stamp))
	case s.holds(s.Rollback, u.To):
		wanted.Cause, wanted.Refused = "it has a boot entry, and the loader started the one before it", true
	default:
		wanted.Cause = "it was staged and never got a boot entry, as after a power cut; see `journalctl -b -1 -u ostree-finalize-staged`"
	}
}

// shutdownFailure returns why ostree could not finish a staging at the last shutdown, if it has said.
func (h *Host) shutdownFailure() []byte {
	stamp, err := os.ReadFile(h.path(failureStamp))
	if err != nil {
		stamp, _ = os.ReadFile(h.path(keptStamp))
	}
	return stamp
}

// renewing reports whether the next boot takes the booted image's paths over anew.
func (s *state) renewing() bool {
	return s.Update != nil && s.Update.Renew && s.Update.Boot == s.bootID
}

// fallback returns the rollback deployment, unless that is known not to work.
func (s *state) fallback() *tool.Deployment {
	if s.Rollback == nil || s.imageOf(s.Rollback).Refused {
		return nil
	}
	return s.Rollback
}

// arrival says how a host came by its first image with an applier.
type arrival string

const (
	installed arrival = "installed"
	updated   arrival = "updated"
)

// arrival is right only at that image's first boot: an update always leaves the deployment that it came from.
func (h *Host) arrival() arrival {
	if len(adopt.Checkouts(h.Root.Top)) > 1 {
		return updated
	}
	return installed
}
