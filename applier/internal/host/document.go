package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/hostlayer/hostlayer/internal/durable"
)

// FormatVersion is the newest host format that this release reads, and the one it writes.
const FormatVersion = 1

// ReadDocument reads one of the host's JSON files. Each has a "format" field,
// and a newer one is refused.
func ReadDocument[T any](name string, into *T) error {
	data, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	var head struct {
		Format int `json:"format"`
	}
	if err = json.Unmarshal(data, &head); err == nil {
		if head.Format > FormatVersion {
			return fmt.Errorf("%s has host format %d, and this release reads formats up to %d: use a newer hostlayer-applier", name, head.Format, FormatVersion)
		}
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", name, err)
	}
	return nil
}

// IsDamaged reports whether ReadDocument failed on the file's text, and not on reading it or on its version.
func IsDamaged(err error) bool {
	return errors.As(err, new(*json.SyntaxError)) || errors.As(err, new(*json.UnmarshalTypeError))
}

// WriteDocument replaces one of the host's JSON files, atomically and for root alone.
func WriteDocument[T any](name string, document *T) error {
	data, err := json.MarshalIndent(document, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(name, append(data, '\n'), 0o600)
}
