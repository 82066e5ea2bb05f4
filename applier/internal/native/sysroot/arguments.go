package sysroot

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hostlayer/hostlayer/internal/kargs"
)

// Kernel arguments of a host's own that init reads from its Settings.
const (
	// BootArgument names the boot partition, as PARTUUID=, UUID=, LABEL=, PARTLABEL= or a device.
	BootArgument = "hostlayer.boot"
	// GrowArgument, if "yes", has each boot extend the root to the end of its disk.
	GrowArgument = "hostlayer.grow"
)

// CommandLine returns the arguments of the kernel that runs the root at top.
func CommandLine(top string) ([]string, error) {
	line, err := os.ReadFile(filepath.Join(top, "proc/cmdline"))
	return kargs.Split(string(line)), err
}

// The names are those that need no escape, in udev's links or in a unit.
var bootDevice = regexp.MustCompile(`^(?:(PARTUUID|UUID|LABEL|PARTLABEL)=([\w.:+-]+)|/dev/[\w.:+/-]+)$`)

// BootDevice returns the path in /dev for a value of BootArgument.
func BootDevice(value string) (string, error) {
	match := bootDevice.FindStringSubmatch(value)
	switch {
	case match == nil:
		return "", fmt.Errorf("%s=%s names no partition: give PARTUUID=, UUID=, LABEL=, PARTLABEL= or a path in /dev, in letters, digits and _.:+-", BootArgument, value)
	case match[1] == "":
		return value, nil
	case match[1] == "PARTUUID":
		match[2] = strings.ToLower(match[2])
	}
	return "/dev/disk/by-" + strings.ToLower(match[1]) + "/" + match[2], nil
}
