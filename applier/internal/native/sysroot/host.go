package sysroot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

const (
	settingsFile = "host.json"
	// InitFile is the program in a deployment's directory that its boot entry starts.
	InitFile = "init"
)

// Settings are what an install decides for the life of a host.
type Settings struct {
	Format int `json:"format"`
	// KernelArguments are the host's own, which precede an image's.
	KernelArguments []string `json:"kernelArguments,omitempty"`
	// NoBootloader keeps kernels and entries off the boot partition.
	NoBootloader bool `json:"noBootloader,omitempty"`
}

// SettingsPath returns the file that holds the Settings.
func (r *Root) SettingsPath() string { return r.Path(settingsFile) }

// Settings reads the host's settings. The error wraps fs.ErrNotExist where no
// install has begun.
func (r *Root) Settings() (Settings, error) {
	var settings Settings
	err := host.ReadWithCopy(r.SettingsPath(), &settings)
	return settings, err
}

// WriteSettings replaces the host's settings.
func (r *Root) WriteSettings(settings Settings) error {
	settings.Format = host.FormatVersion
	return host.WriteWithCopy(r.SettingsPath(), &settings)
}

// InitArgument returns the value of init= that boots deployment n.
func InitArgument(n int) string { return initPath(strconv.Itoa(n)) }

func initPath(number string) string { return path.Join("/hostlayer/deployments", number, InitFile) }

// Running returns the host whose booted root is at top, which is "/" outside
// tests. It fails on a machine that hostlayer-init did not boot, and only reads.
func Running(top string) (*Root, error) {
	root := &Root{host.Running(top)}
	root.Records = root.Path()
	args, err := host.CommandLine(top)
	if err != nil {
		return nil, fmt.Errorf("cannot tell how this machine was booted: %w", err)
	}
	first, _ := kargs.Lookup(args, "init")
	if ours, _ := path.Match(initPath("*"), first); !ours {
		return nil, errors.New("this machine was not booted by hostlayer-init: its kernel command line names no deployment")
	}
	// A container on a host sees the same command line, and no physical root.
	if _, err := os.Lstat(root.Path("deployments")); err != nil {
		return nil, fmt.Errorf("this root was not set up by hostlayer-init: %w", err)
	}
	return root, nil
}

// Kernel arguments of a host's own that init reads from its Settings.
const (
	// BootArgument names the boot partition, as PARTUUID=, UUID=, LABEL=, PARTLABEL= or a device.
	BootArgument = "hostlayer.boot"
	// GrowArgument, if "yes", has each boot extend the root to the end of its disk.
	GrowArgument = "hostlayer.grow"
)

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
