package bootloader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

const (
	// unfinished is as long as ".conf": FAT renames in place only at equal length.
	unfinished = ".temp"
	// maxCommandLine is the kernel's 2,048 bytes, less the initrd= that the loader adds.
	maxCommandLine = 1950
	// reserveSize holds an entry even where FAT has its largest clusters.
	reserveSize = 64 << 10
	reserveFile = ownDir + "/reserve"
)

// CommandLine returns the kernel command line of a deployment: the host's own
// arguments, the image's, then ours.
func CommandLine(settings sysroot.Settings, d *sysroot.Deployment) (string, error) {
	var problems []error
	for _, arg := range settings.KernelArguments {
		problems = append(problems, kargs.Check(arg))
	}
	for _, arg := range d.KernelArguments {
		problems = append(problems, kargs.CheckImage(arg))
	}
	args := slices.Concat(settings.KernelArguments, d.KernelArguments, []string{"init=" + sysroot.InitArgument(d.Number)})
	// A boot that hangs uses up no try. panic= also turns the emergency shell of
	// initramfs-tools into a reboot, as rd.* does for dracut.
	given, _ := kargs.Lookup(args, "panic")
	if seconds, err := strconv.Atoi(given); err != nil || seconds == 0 {
		args = append(args, "panic=10")
	}
	// Dracut would wait for ever for a disk whose driver is missing.
	if _, given := kargs.Lookup(args, "rd.timeout"); !given {
		args = append(args, "rd.timeout=300")
	}
	line := kargs.Join(append(args, "rd.shell=0", "rd.emergency=reboot"))
	if len(line) > maxCommandLine {
		problems = append(problems, fmt.Errorf("the kernel command line has %d bytes, and the kernel would cut it after %d: remove kernel arguments", len(line), maxCommandLine))
	}
	return line, errors.Join(problems...)
}

// Write adds an entry for d, whose kernel is in place. Its last step is one
// rename, so a cut leaves the entry whole or absent.
func (p Partition) Write(e Entry, settings sysroot.Settings, d *sysroot.Deployment) error {
	text, err := p.text(e, settings, d)
	if err != nil {
		return err
	}
	if err := p.makeDir("loader/entries"); err != nil {
		return err
	}
	name := filepath.Join(p.entryDir(), e.FileName())
	temp := strings.TrimSuffix(name, ".conf") + unfinished
	err = writeSynced(temp, text)
	if errors.Is(err, syscall.ENOSPC) && durable.Remove(p.reserve()) == nil {
		err = writeSynced(temp, text)
	}
	if err != nil {
		_ = os.Remove(temp)
		return fmt.Errorf("write the boot entry: %w", err)
	}
	return durable.Rename(temp, name)
}

func (p Partition) text(e Entry, settings sysroot.Settings, d *sysroot.Deployment) (string, error) {
	options, err := CommandLine(settings, d)
	if err != nil {
		return "", err
	}
	image := strings.Join(strings.FieldsFunc(d.Image, unicode.IsControl), " ")
	var text strings.Builder
	fmt.Fprintf(&text, "title Deployment %d (%s)\nsort-key hostlayer\nversion %d\n", d.Number, image, e.Version)
	if d.Kernel != "" {
		fmt.Fprintf(&text, "linux /%s/%s/%s\n", ownDir, d.Kernel, kernelFile)
		if exists(filepath.Join(p.KernelDir(d.Kernel), initramfsFile)) {
			fmt.Fprintf(&text, "initrd /%s/%s/%s\n", ownDir, d.Kernel, initramfsFile)
		}
	}
	fmt.Fprintf(&text, "options %s\n", options)
	return text.String(), nil
}

func writeSynced(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// makeDir makes a directory of the partition, so that it outlasts a power cut.
func (p Partition) makeDir(name string) error {
	dir := filepath.Join(p.Dir, name)
	if exists(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return durable.SyncFS(dir)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// reserve is room for the entry of a rollback on a partition that has filled up.
func (p Partition) reserve() string { return filepath.Join(p.Dir, reserveFile) }

// RemoveUnfinished deletes the entries that a cut-off Write left behind.
func (p Partition) RemoveUnfinished() error {
	files, err := p.files()
	for _, file := range files {
		stem, found := strings.CutSuffix(file.Name(), unfinished)
		if _, ours := parseName(stem + ".conf"); found && ours {
			err = errors.Join(err, os.Remove(filepath.Join(p.entryDir(), file.Name())))
		}
	}
	return err
}
