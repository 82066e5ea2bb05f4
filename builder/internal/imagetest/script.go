package imagetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/space"
)

const maxScriptSize = 64 << 20

// Script is a test of the user's, which passes by exiting with 0.
type Script struct {
	Name string
	// Program is a file that the kernel can start.
	Program []byte
}

// ReadScript takes a Linux program, or a script as any editor saves it. One
// with no #! line is for /bin/sh.
func ReadScript(name string) (Script, error) {
	program, err := readProgram(name)
	return Script{name, program}, errdefs.With(errdefs.BadInput, err)
}

func readProgram(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxScriptSize+1))
	switch first, _, _ := bytes.Cut(data, []byte("\n")); {
	case err != nil:
		return nil, err
	case len(data) > maxScriptSize:
		return nil, fmt.Errorf("%s is larger than %s", name, space.Format(maxScriptSize))
	case len(bytes.TrimSpace(data)) == 0:
		return nil, errors.New(name + " is empty, so it would test nothing")
	case bytes.HasPrefix(data, []byte("\x7fELF")):
		return data, nil
	case bytes.HasSuffix(first, []byte("\r")):
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	}
	if !bytes.HasPrefix(data, []byte("#!")) {
		data = append([]byte("#!/bin/sh\n"), data...)
	}
	return data, nil
}

// interpreter returns the words of a script's #! line.
func interpreter(script []byte) []string {
	line, _, _ := bytes.Cut(script, []byte("\n"))
	rest, found := bytes.CutPrefix(line, []byte("#!"))
	if !found {
		return nil
	}
	return strings.Fields(string(rest))
}
