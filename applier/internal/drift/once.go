package drift

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// reportedFile is in /run: that is writable on a full disk, and each boot's log gets the drift.
const reportedFile = "hostlayer-drift.json"

type reported struct {
	Format       int      `json:"format"`
	Fingerprints []string `json:"fingerprints"`
}

// FirstReport reports whether any of findings is new since the last call. Call
// it with no findings too, so that drift that goes and returns is new again. An
// error means that the findings are not remembered; the answer still holds.
func FirstReport(root *host.Root, findings []Finding) (bool, error) {
	name := filepath.Join(root.Run, reportedFile)
	if len(findings) == 0 {
		return false, durable.Remove(name)
	}
	var last reported
	// With no readable memory, all is new.
	_ = host.ReadDocument(name, &last)
	slices.Sort(last.Fingerprints)
	now, fresh := reported{Format: host.FormatVersion}, false
	for _, f := range findings {
		fingerprint := fmt.Sprintf("%x", sha256.Sum256([]byte(f.String()+"\n"+f.local)))
		_, known := slices.BinarySearch(last.Fingerprints, fingerprint)
		now.Fingerprints, fresh = append(now.Fingerprints, fingerprint), fresh || !known
	}
	if !fresh && len(now.Fingerprints) == len(last.Fingerprints) {
		return false, nil
	}
	if err := os.MkdirAll(root.Run, 0o755); err != nil {
		return fresh, err
	}
	return fresh, host.WriteDocument(name, &now)
}
