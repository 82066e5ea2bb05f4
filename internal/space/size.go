package space

import (
	"fmt"

	units "github.com/docker/go-units"
)

// Format writes a number of bytes for people.
func Format(bytes int64) string {
	return units.CustomSize("%.4g %s", float64(bytes), 1024, []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"})
}

// Size is a command-line flag such as 500M or 2GiB. Its units are powers of two.
type Size struct {
	// Bytes is nil until the flag is given.
	Bytes *int64
}

// maxSize leaves room to add a need without overflow.
const maxSize = 1 << 62

// Set parses the flag's value.
func (s *Size) Set(text string) error {
	bytes, err := units.RAMInBytes(text)
	if err != nil || bytes < 0 || bytes > maxSize {
		return fmt.Errorf("%q is not a size: write it like 500M or 2GiB", text)
	}
	s.Bytes = &bytes
	return nil
}

func (s *Size) String() string {
	if s.Bytes == nil {
		return ""
	}
	return Format(*s.Bytes)
}

// Type names the value in help texts.
func (*Size) Type() string { return "SIZE" }
