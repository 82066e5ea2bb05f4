// Package bootc holds what the two stand-ins for bootc share.
package bootc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/internal/kargs"
)

// KernelArguments reads the kargs.d of the tree at root. Of TOML it knows one
// line of strings, whose escapes are those of JSON.
func KernelArguments(root string) (args []string, err error) {
	files, _ := filepath.Glob(filepath.Join(root, "usr/lib/bootc/kargs.d/*.toml"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		list, found := bytes.CutPrefix(text, []byte("kargs = "))
		var words []string
		if err != nil || !found || json.Unmarshal(list, &words) != nil {
			return nil, fmt.Errorf("%s does not parse", file)
		}
		args = append(args, kargs.Split(strings.Join(words, " "))...)
	}
	return args, nil
}
