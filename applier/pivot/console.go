package pivot

import (
	"bytes"
	"os"
)

// console writes each line to the console, and to the kernel's log, from which the journal gets it.
type console struct{}

func (console) Write(text []byte) (int, error) {
	// Facility daemon at level debug, which the kernel does not print again.
	const priority = "<31>"
	// Opened anew, since the kernel limits the lines of one descriptor.
	kernel, err := os.OpenFile("/dev/kmsg", os.O_WRONLY, 0)
	if err == nil {
		defer func() { _ = kernel.Close() }()
	}
	for line := range bytes.Lines(text) {
		named := "hostlayer-init: " + string(line)
		_, _ = os.Stderr.WriteString(named)
		if err == nil {
			_, _ = kernel.WriteString(priority + named)
		}
	}
	return len(text), nil
}
