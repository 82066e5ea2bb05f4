//go:build vm

package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

// originFormat has the digest too, which the real program keeps in the commit.
const originFormat = "[origin]\ncontainer-image-reference=ostree-unverified-image:%s\n\n[stand-in]\ndigest=%s\n"

type reference struct {
	Image     string `json:"image"`
	Transport string `json:"transport"`
}

func parseReference(text string) (r reference) {
	r.Transport, r.Image, _ = strings.Cut(text, ":")
	return r
}

func (r reference) String() string { return r.Transport + ":" + r.Image }

type entry struct {
	// index is the place in the boot order.
	index int
	Image struct {
		Image        reference `json:"image"`
		ImageDigest  string    `json:"imageDigest"`
		Architecture string    `json:"architecture"`
	} `json:"image"`
	Incompatible bool `json:"incompatible"`
	Pinned       bool `json:"pinned"`
	Ostree       struct {
		Stateroot    string `json:"stateroot"`
		Checksum     string `json:"checksum"`
		DeploySerial int    `json:"deploySerial"`
	} `json:"ostree"`
}

type status struct {
	Staged           *entry   `json:"staged"`
	Booted           *entry   `json:"booted"`
	Rollback         *entry   `json:"rollback"`
	OtherDeployments []*entry `json:"otherDeployments,omitempty"`
	RollbackQueued   bool     `json:"rollbackQueued"`
	Type             string   `json:"type"`
}

type document struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Image     reference `json:"image"`
		BootOrder string    `json:"bootOrder"`
	} `json:"spec"`
	Status *status `json:"status"`
}

func (s *status) document() document {
	d := document{APIVersion: "org.containers.bootc/v1", Kind: "BootcHost", Status: s}
	d.Spec.Image, d.Spec.BootOrder = cmp.Or(s.Staged, s.Booted).Image.Image, "default"
	if s.RollbackQueued {
		d.Spec.BootOrder = "rollback"
	}
	return d
}

var listed = regexp.MustCompile(`(?m)^([* ]) (\S+) ([0-9a-f]{64})\.(\d+)(.*)((?:\n    .*)*)`)

// withStatus gives do what `ostree admin status` and the origin files say.
func withStatus(do func(*status) error) error {
	list, err := ostree(nil, "admin", "status")
	if err != nil {
		return err
	}
	s := &status{Type: "bootcHost"}
	for index, match := range listed.FindAllStringSubmatch(list, -1) {
		e := &entry{index: index, Pinned: strings.Contains(match[6], "Pinned: yes")}
		e.Ostree.Stateroot, e.Ostree.Checksum = match[2], match[3]
		e.Ostree.DeploySerial, _ = strconv.Atoi(match[4])
		var image string
		origin, err := os.ReadFile(fmt.Sprintf("%s/ostree/deploy/%s/deploy/%s.%s.origin", running, match[2], match[3], match[4]))
		if err == nil {
			_, err = fmt.Sscanf(string(origin), originFormat, &image, &e.Image.ImageDigest)
		}
		e.Image.Image, e.Image.Architecture = parseReference(image), runtime.GOARCH
		switch {
		case err != nil:
			return fmt.Errorf("read the origin of %s: %w", match[3], err)
		case match[1] == "*":
			s.Booted = e
		case strings.Contains(match[5], "staged"):
			s.Staged = e
		case s.Rollback == nil:
			s.Rollback, s.RollbackQueued = e, s.Booted == nil
		default:
			s.OtherDeployments = append(s.OtherDeployments, e)
		}
	}
	if s.Booted == nil {
		return fmt.Errorf("ostree lists no booted deployment:\n%s", list)
	}
	return do(s)
}
