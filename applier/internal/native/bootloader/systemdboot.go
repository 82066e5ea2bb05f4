package bootloader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// loaderSize is a generous bound on systemd-boot, of which there are two copies.
	loaderSize = 256 << 10
	// assumedCluster stands in for that of a partition that cannot be asked.
	assumedCluster = 16 << 10
	efiVariables   = "/sys/firmware/efi/efivars"
	// entriesMark says in which format the entries are.
	entriesMark, entriesType = "loader/entries.srel", "type1\n"
	// countVariable is where the loader names the entry whose tries it counts.
	countVariable = "LoaderBootCountPath-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	// defaultVariable is what `bootctl set-default` sets.
	defaultVariable = "LoaderEntryDefault-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
)

var efiNames = map[string]string{"amd64": "x64", "arm64": "aa64", "riscv64": "riscv64"}

// loaderFiles returns where the loader goes. The firmware starts the last, which
// needs no boot variable.
func loaderFiles(arch string) [2]string {
	efi := efiNames[arch]
	return [2]string{"EFI/systemd/systemd-boot" + efi + ".efi", "EFI/BOOT/BOOT" + strings.ToUpper(efi) + ".EFI"}
}

// systemdBoot is the Loader of a host that boots with UEFI.
type systemdBoot struct {
	partition Partition
	// arch is an OCI architecture.
	arch string
	// variables is the directory of a running host's EFI variables, or "".
	variables string
}

func (l systemdBoot) Partition() Partition { return l.partition }
func (systemdBoot) StartsKernel() bool     { return true }

func (l systemdBoot) FollowEntries(log *notice.Log) error {
	if l.variables != "" {
		if err := CheckFirmware(l.variables); err != nil {
			return err
		}
	}
	return l.partition.ClearDefault(log)
}

func (l systemdBoot) Install(name string, kernel Kernel, image tree.FS, log *notice.Log) error {
	if err := l.partition.Prepare(); err != nil {
		return err
	}
	if err := l.partition.AddKernel(name, kernel); err != nil {
		return fmt.Errorf("copy the kernel to %s: %w", l.partition.Dir, err)
	}
	return l.partition.InstallLoader(image, l.arch, log)
}

var triesDone = regexp.MustCompile(`\+\d+-(\d+)\.conf$`)

// CountsTries reports, without the boot partition, whether the loader counted
// the boot of the root at top as a try, and has not overrun them.
func CountsTries(top string) bool {
	variable, _ := os.ReadFile(filepath.Join(top, efiVariables, countVariable))
	// The name is ASCII in UTF-16.
	match := triesDone.FindStringSubmatch(strings.ReplaceAll(string(variable), "\x00", ""))
	if match == nil {
		return false
	}
	done, err := strconv.Atoi(match[1])
	return err == nil && done <= Tries
}

func (p Partition) hasLoader(arch string) (bool, error) {
	for _, name := range loaderFiles(arch) {
		if there, err := host.Exists(filepath.Join(p.Dir, name)); !there {
			return false, err
		}
	}
	return true, nil
}

// ReadLoader returns the image's systemd-boot, the signed one if it has that, and where it is looked for.
func ReadLoader(image tree.FS, arch string) (program []byte, source string, err error) {
	source = "/usr/lib/systemd/boot/efi/systemd-boot" + efiNames[arch] + ".efi"
	if program, err = tree.Read(image, source+".signed"); errors.Is(err, fs.ErrNotExist) {
		program, err = tree.Read(image, source)
	}
	return program, source, err
}

// InstallLoader copies the image's systemd-boot, and warns if it has none. It
// leaves an installed one alone, since no rollback could undo a bad loader.
func (p Partition) InstallLoader(image tree.FS, arch string, log *notice.Log) error {
	if installed, err := p.hasLoader(arch); installed || err != nil {
		return err
	}
	program, source, err := ReadLoader(image, arch)
	if errors.Is(err, fs.ErrNotExist) {
		log.Warnf("the image has no boot loader at %s, so %s gets entries only: add systemd-boot to the base, or install a loader there yourself", source, p.Dir)
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range loaderFiles(arch) {
		if err := p.writeFile(name, program); err != nil {
			return fmt.Errorf("install the boot loader: %w", err)
		}
	}
	return nil
}

// Prepare marks the partition as one that has entries, and sets room aside for a rollback's.
func (p Partition) Prepare() error {
	if !exists(filepath.Join(p.Dir, entriesMark)) {
		if err := p.writeFile(entriesMark, []byte(entriesType)); err != nil {
			return err
		}
	}
	if info, err := os.Lstat(p.reserve()); err == nil && info.Size() == reserveSize {
		return nil
	}
	return p.writeFile(reserveFile, make([]byte, reserveSize))
}

// ClearDefault comments out each `default` line of loader.conf, since the loader
// would boot that entry even when it is out of tries.
func (p Partition) ClearDefault(log *notice.Log) error {
	name := filepath.Join(p.Dir, "loader/loader.conf")
	before, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var after strings.Builder
	for line := range strings.Lines(string(before)) {
		if words := strings.Fields(line); len(words) > 0 && words[0] == "default" {
			log.Warnf("%s: commented out %q, since a fixed default would defeat updates and automatic rollback", name, strings.TrimSpace(line))
			after.WriteString("# ")
		}
		after.WriteString(line)
	}
	if after.Len() == len(before) {
		return nil
	}
	return durable.WriteFile(name, []byte(after.String()), 0o644)
}

// CheckFirmware refuses a default entry that is fixed among the EFI variables in dir.
func CheckFirmware(dir string) error {
	fixed, err := host.Exists(filepath.Join(dir, defaultVariable))
	if fixed {
		return errors.New("the firmware holds a fixed default boot entry, which would defeat updates and automatic rollback: clear it with `bootctl set-default \"\"`")
	}
	return err
}

func (p Partition) writeFile(name string, data []byte) error {
	if err := p.makeDir(filepath.Dir(name)); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(p.Dir, name), data, 0o644)
}

// Needs counts the loader too, if that is missing.
func (l systemdBoot) Needs(kernelSize int64) layers.Usage {
	p := l.partition
	// A file or directory may take one cluster beyond its bytes.
	cluster := int64(assumedCluster)
	if stat := new(unix.Statfs_t); unix.Statfs(p.Dir, stat) == nil {
		cluster = max(host.Block, stat.Bsize)
	}
	files := func(count, bytes int64) layers.Usage {
		return layers.Usage{Bytes: bytes + count*cluster, Inodes: count}
	}
	total := files(1, 0)
	if kernelSize > 0 {
		total = total.Plus(files(3, kernelSize))
	}
	if !exists(p.reserve()) {
		total = total.Plus(files(6, reserveSize))
	}
	if installed, _ := p.hasLoader(l.arch); !installed {
		total = total.Plus(files(5, 2*loaderSize))
	}
	return total
}
