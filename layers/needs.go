package layers

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// Usage is an amount of disk. Bytes are counted in whole blocks of 4 KiB.
type Usage struct {
	Bytes  int64 `json:"bytes"`
	Inodes int64 `json:"inodes"`
}

// Plus returns the sum of two amounts.
func (u Usage) Plus(v Usage) Usage { return Usage{u.Bytes + v.Bytes, u.Inodes + v.Inodes} }

// LayerNeeds is what one layer takes once it is unpacked.
type LayerNeeds struct {
	Usage
	// Tar is the length of the uncompressed tar stream.
	Tar int64 `json:"tar"`
	// Entries is the number of entries in that stream, hard links included.
	Entries int64 `json:"entries"`
}

// BootFile is a kernel or an initramfs.
type BootFile struct {
	Size int64 `json:"size"`
	// SHA256 is empty where the builder did not learn it.
	SHA256 string `json:"sha256,omitempty"`
}

// Needs tells a host what an image takes, before the host pulls a layer.
type Needs struct {
	// Layers has one element for each layer of the manifest, in its order.
	Layers    []LayerNeeds `json:"layers"`
	Kernel    BootFile     `json:"kernel"`
	Initramfs BootFile     `json:"initramfs"`
	// Init is the size of hostlayer-init, or 0 without an applier layer.
	Init int64 `json:"init"`
	// Seed is the content of the image's state directories, which an install copies.
	Seed Usage `json:"seed"`
	// StateFiles is what placing every state file takes.
	StateFiles Usage `json:"stateFiles"`
}

// ReadNeeds reads the annotations of a manifest that has layerCount layers. It
// refuses a newer format. It returns nil for a foreign image, and for one to
// which another tool has added layers.
func ReadNeeds(annotations map[string]string, layerCount int) (*Needs, error) {
	text, ours := annotations[AnnotationFormat]
	if !ours {
		return nil, nil
	}
	version, err := strconv.Atoi(text)
	if err != nil {
		return nil, fmt.Errorf("annotation %s is %q, not a number: build the image again", AnnotationFormat, text)
	}
	if err := checkFormat(version); err != nil {
		return nil, err
	}
	var needs Needs
	if err := json.Unmarshal([]byte(annotations[AnnotationNeeds]), &needs); err != nil {
		return nil, fmt.Errorf("annotation %s is damaged (%w): build the image again", AnnotationNeeds, err)
	}
	if len(needs.Layers) != layerCount {
		return nil, nil
	}
	return &needs, nil
}
