package host

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"syscall"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// FormatVersion is the newest host format that this release reads, and the one it writes.
const FormatVersion = 1

// ErrNewerFormat marks a file that a later release has written.
var ErrNewerFormat = errors.New("the host format is newer")

// DamageError is a file of the host's that is not as it was written.
type DamageError struct{ Path, Problem string }

func (e *DamageError) Error() string { return textdiff.Line(e.Path) + " is damaged: " + e.Problem }

// DamageAt returns the damage that an error in reading a file stands for.
func DamageAt(name string, err error) *DamageError {
	var damage *DamageError
	var errno syscall.Errno
	switch {
	case errors.As(err, &damage):
		return damage
	case errors.Is(err, fs.ErrNotExist):
		return &DamageError{name, "it is missing"}
	case errors.As(err, &errno):
		return &DamageError{name, "it cannot be read: " + errno.Error()}
	}
	return &DamageError{name, err.Error()}
}

// IsDamaged reports whether ReadDocument failed on the file's text, and not on reading it or on its version.
func IsDamaged(err error) bool { return errors.As(err, new(*DamageError)) }

// A document's last field is the SHA-256 sum of all that precedes it. A release
// that does not know the field drops it, so a document may have none.
const checksumFormat = ",\n  \"checksum\": \"%x\"\n}\n"

var (
	checksumLength = len(fmt.Sprintf(checksumFormat, [sha256.Size]byte{}))
	// This finds the field even if its name is what was hit.
	checksumValue = regexp.MustCompile(`"[0-9a-f]{64}"\n}\n$`)
)

func withChecksum(body []byte) []byte {
	return fmt.Appendf(bytes.Clone(body), checksumFormat, sha256.Sum256(body))
}

// Encode returns the text of a document, which is a struct with a "format" field.
func Encode[T any](document *T) ([]byte, error) {
	data, err := json.MarshalIndent(document, "", "  ")
	return withChecksum(bytes.TrimSuffix(data, []byte("\n}"))), err
}

// text is a document as it was read.
type text struct {
	Format   int    `json:"format"`
	Checksum string `json:"checksum"`
	data     []byte
	// edited is true for a file that a person has changed.
	edited bool
}

func readText(name string) (t text, err error) {
	if t.data, err = os.ReadFile(name); err != nil {
		return t, err
	}
	if len(t.data) == 0 {
		return t, &DamageError{name, "it is empty"}
	}
	if err := json.Unmarshal(t.data, &t); err != nil {
		return t, &DamageError{name, err.Error()}
	}
	body := t.data[:max(0, len(t.data)-checksumLength)]
	if (t.Checksum != "" || checksumValue.Match(t.data[len(body):])) && !bytes.Equal(t.data, withChecksum(body)) {
		if t.edited = t.isEditOf(name + CopySuffix); !t.edited {
			return t, &DamageError{name, "it does not match its checksum"}
		}
	}
	if t.Format < 1 {
		return t, &DamageError{name, "it has no format"}
	}
	return t, nil
}

// isEditOf tells an edit from damage, for valid JSON that fails its checksum.
// No fault of a disk changes several bytes and leaves that.
func (t text) isEditOf(copyName string) bool {
	original, err := readText(copyName)
	if err != nil || original.Checksum != t.Checksum {
		return false
	}
	have, want := t.data, original.data
	changed := 0
	for i := range min(len(have), len(want)) {
		if have[i] != want[i] {
			changed++
		}
	}
	return changed > 1
}

// ReadDocument reads one of the host's JSON files. Each has a "format" field,
// and a newer one is refused.
func ReadDocument[T any](name string, into *T) error {
	t, err := readText(name)
	if t.Format > FormatVersion {
		return errdefs.Mark(ErrNewerFormat, fmt.Errorf("%s has host format %d, and this release reads formats up to %d: use a newer hostlayer-applier", name, t.Format, FormatVersion))
	}
	if err != nil {
		return err
	}
	if err := json.Unmarshal(t.data, into); err != nil {
		return &DamageError{name, err.Error()}
	}
	return nil
}

// WriteDocument replaces one of the host's JSON files, atomically and for root alone.
func WriteDocument[T any](name string, document *T) error {
	data, err := Encode(document)
	if err != nil {
		return err
	}
	return durable.WriteFile(name, data, 0o600)
}

// CopySuffix ends the name of the second copy of a record that nothing else could bring back.
const CopySuffix = ".copy"

// ReadWithCopy is ReadDocument, and turns to the copy of a file that is lost or damaged.
func ReadWithCopy[T any](name string, into *T) error {
	err := ReadDocument(name, into)
	if err != nil && !errors.Is(err, ErrNewerFormat) {
		if copied := new(T); ReadDocument(name+CopySuffix, copied) == nil {
			*into = *copied
			return nil
		}
	}
	return err
}

// WriteWithCopy is WriteDocument for a file that has a copy. The file alone counts, so a full disk may cost the copy.
func WriteWithCopy[T any](name string, document *T) error {
	err := WriteDocument(name, document)
	if err == nil && WriteDocument(name+CopySuffix, document) != nil {
		_ = durable.Remove(name + CopySuffix)
	}
	return err
}

// CheckDocument returns what is wrong with a document that must be there, or nil.
func CheckDocument(name string) *DamageError {
	if _, err := readText(name); err != nil {
		return DamageAt(name, err)
	}
	return nil
}

// CheckCopy is CheckDocument for the copy of a file. One that has no checksum was written without a copy.
func CheckCopy(name string) *DamageError {
	_, err := readText(name + CopySuffix)
	if original, _ := readText(name); err == nil || errors.Is(err, fs.ErrNotExist) && original.Checksum == "" {
		return nil
	}
	return DamageAt(name+CopySuffix, err)
}

// RefreshCopy gives a sound file the checksum and the equal copy that an earlier release, an edit or a crash has left out.
func RefreshCopy(name string) error {
	original, err := readText(name)
	body, found := bytes.CutSuffix(original.data, []byte("\n}\n"))
	if original.edited {
		body, found = bytes.CutSuffix(body, fmt.Appendf(nil, ",\n  \"checksum\": %q", original.Checksum))
	}
	if original.edited && !found {
		// The copy is what shows that to be an edit.
		return nil
	}
	if found && err == nil && (original.Checksum == "" || original.edited) {
		original.data = withChecksum(body)
		if err := durable.WriteFile(name, original.data, 0o600); err != nil {
			return err
		}
	}
	if copied, _ := os.ReadFile(name + CopySuffix); err != nil || bytes.Equal(copied, original.data) {
		return nil //nolint:nilerr // The copy of a damaged file is all that is left.
	}
	return durable.WriteFile(name+CopySuffix, original.data, 0o600)
}

// RestoreDocument puts a sound copy in the place of its file.
func RestoreDocument(name string) error {
	copied, err := readText(name + CopySuffix)
	if err != nil {
		return err
	}
	return durable.WriteFile(name, copied.data, 0o600)
}
