package qemu

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// descriptorDirs are where distributions describe their firmware, as QEMU's
// docs/interop/firmware.json lays down.
var descriptorDirs = []string{"/etc/qemu/firmware", "/usr/local/share/qemu/firmware", "/usr/share/qemu/firmware"}

type flash struct{ Filename, Format string }

func (f flash) drive() string {
	return "if=pflash,format=" + cmp.Or(f.Format, "raw") + ",file=" + escape(f.Filename)
}

type firmware struct {
	Code  flash `json:"executable"`
	NVRAM flash `json:"nvram-template"`
}

type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Mapping    firmware
	Targets    []target
	Features   []string
}

type target struct{ Architecture string }

// suits passes over firmware for Secure Boot, which needs SMM and signed programs.
func (d descriptor) suits() bool {
	_, noCode := os.Stat(d.Mapping.Code.Filename)
	_, noNVRAM := os.Stat(d.Mapping.NVRAM.Filename)
	return noCode == nil && noNVRAM == nil &&
		slices.Contains(d.Interfaces, "uefi") && slices.Contains(d.Targets, target{"x86_64"}) &&
		!slices.Contains(d.Features, "requires-smm") && !slices.Contains(d.Features, "enrolled-keys")
}

func findFirmware(dirs []string) (firmware, error) {
	for _, dir := range dirs {
		files, _ := filepath.Glob(dir + "/*.json")
		for _, file := range files {
			var d descriptor
			if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &d) == nil && d.suits() {
				return d.Mapping, nil
			}
		}
	}
	return firmware{}, fmt.Errorf("QEMU has no UEFI firmware in %s: install the package ovmf (Debian) or edk2-ovmf (Fedora)", strings.Join(dirs, ", "))
}
