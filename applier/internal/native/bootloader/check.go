package bootloader

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/parallel"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// checksumPrefix starts an entry's first line, a comment with the sum of the others. Release 0.1 wrote none.
const checksumPrefix = "# sha256 "

func withChecksum(text string) string {
	return fmt.Sprintf("%s%x\n%s", checksumPrefix, sha256.Sum256([]byte(text)), text)
}

// EntryPath returns the file that has, or would have, an entry.
func (p Partition) EntryPath(e Entry) string {
	name, _ := p.path(e)
	return name
}

// ReadEntry returns the value of each key of an entry, or nothing.
func (p Partition) ReadEntry(e Entry) map[string]string {
	data, _ := os.ReadFile(p.EntryPath(e))
	values := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, " "); strings.HasSuffix(value, "\n") {
			// The loader joins several lines of options.
			values[key] = strings.TrimSpace(values[key] + " " + value)
		}
	}
	return values
}

// CheckEntry returns the damage to an entry, or nil. Unless deep, it only has to start d.
func (p Partition) CheckEntry(e Entry, d *sysroot.Deployment, deep bool) *host.DamageError {
	name := p.EntryPath(e)
	data, err := os.ReadFile(name)
	if err != nil {
		return host.DamageAt(name, err)
	}
	values := p.ReadEntry(e)
	if !strings.Contains(values["options"]+" ", "init="+sysroot.InitArgument(d.Number)+" ") ||
		d.Kernel != "" && values["linux"] != "/"+ownDir+"/"+d.Kernel+"/"+kernelFile {
		return &host.DamageError{Path: name, Problem: fmt.Sprintf("it does not start deployment %d", d.Number)}
	}
	if _, rest, _ := strings.Cut(string(data), "\n"); deep && !bytes.HasPrefix(data, []byte("title ")) && string(data) != withChecksum(rest) {
		return &host.DamageError{Path: name, Problem: "it does not match its checksum"}
	}
	return nil
}

// Stored returns the files of a named kernel.
func (p Partition) Stored(name string) Kernel {
	k := Kernel{Image: filepath.Join(p.KernelDir(name), kernelFile)}
	if initramfs := filepath.Join(p.KernelDir(name), initramfsFile); exists(initramfs) {
		k.Initramfs = initramfs
	}
	return k
}

// hashedUpTo is the size of its smaller file up to which a kernel is always held against its name.
const hashedUpTo = 4 << 20

// CheckKernel returns the damage to a named kernel, which was copied from model.
// Unless deep, the files are read only if their sizes are wrong.
func (p Partition) CheckKernel(name string, model Kernel, deep bool) (damage []*host.DamageError) {
	stored := p.Stored(name)
	if !deep && stored.Size() == model.Size() && p.HasKernel(name) {
		return nil
	}
	// Comparing is much quicker than hashing. Both copies of a file may have been deleted or emptied alike, but then it is small.
	copies := p.copies(name, model)
	smaller := min(Kernel{Image: model.Image}.Size(), Kernel{Initramfs: model.Initramfs}.Size())
	if smaller > hashedUpTo && allSame(copies) {
		return nil
	}
	if sum, err := stored.Name(); err == nil && sum == name {
		return nil
	}
	for _, file := range copies {
		if err := sameBytes(file.to, file.from); err != nil {
			damage = append(damage, host.DamageAt(file.to, err))
		}
	}
	if damage == nil {
		damage = append(damage, &host.DamageError{Path: p.KernelDir(name), Problem: "its files do not match its name"})
	}
	return damage
}

type kernelCopy struct {
	to, from string
	mode     fs.FileMode
}

// copies has the image last, since that vouches for the initramfs. An initramfs may hold keys.
func (p Partition) copies(name string, k Kernel) []kernelCopy {
	return slices.DeleteFunc([]kernelCopy{
		{filepath.Join(p.KernelDir(name), initramfsFile), k.Initramfs, 0o600},
		{filepath.Join(p.KernelDir(name), kernelFile), k.Image, 0o644},
	}, func(c kernelCopy) bool { return c.from == "" })
}

func allSame(copies []kernelCopy) bool {
	problems := make([]error, len(copies))
	parallel.Each(copies, func(i int, c kernelCopy) { problems[i] = sameBytes(c.to, c.from) })
	return cmp.Or(problems...) == nil
}

// sameBytes takes a model that cannot be read for one that differs.
func sameBytes(name, model string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	differs := errors.New("its contents differ")
	other, err := os.Open(model)
	if err != nil {
		return differs
	}
	defer func() { _ = other.Close() }()
	for have, want := make([]byte, 128<<10), make([]byte, 128<<10); ; {
		n, err := io.ReadFull(file, have)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if m, _ := io.ReadFull(other, want); !bytes.Equal(have[:n], want[:m]) {
			return differs
		}
		if n < len(have) {
			return nil
		}
	}
}

// RestoreKernel copies those files of a named kernel again that differ from model.
func (p Partition) RestoreKernel(name string, model Kernel) error {
	if sum, err := model.Name(); err != nil || sum != name {
		return &host.DamageError{Path: cmp.Or(model.Image, p.KernelDir(name)), Problem: "the layer no longer has the kernel and initramfs that it had"}
	}
	if err := p.makeDir(filepath.Join(ownDir, name)); err != nil {
		return err
	}
	for _, file := range p.copies(name, model) {
		if sameBytes(file.to, file.from) == nil {
			continue
		}
		err := install(file.to, file.from, file.mode)
		// The damaged file is all the room that there may be.
		if errors.Is(err, syscall.ENOSPC) && durable.Remove(file.to) == nil {
			err = install(file.to, file.from, file.mode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Fix is a damaged file of the partition, and the bytes that it should have.
type Fix struct {
	*host.DamageError
	// Data is nil where nothing has them.
	Data []byte
}

// Apply writes the file of a fix.
func (p Partition) Apply(fix Fix) error {
	if fix.Data == nil {
		return errors.New("no image of this host has a loader: install one there yourself")
	}
	name, err := filepath.Rel(p.Dir, fix.Path)
	if err != nil {
		return err
	}
	return p.writeFile(name, fix.Data)
}

// CheckLoader returns the damage to the loader's two files. The loader is never
// updated, and others may replace it, so each is judged by the other and by the
// loaders of images, the best first. Unless deep, they only have to be there.
func (p Partition) CheckLoader(images []tree.FS, deep bool) (fixes []Fix) {
	var shipped [][]byte
	for _, image := range images {
		if program, _, err := ReadLoader(image, runtime.GOARCH); err == nil {
			shipped = append(shipped, program)
		}
	}
	var names [2]string
	var data [2][]byte
	var problems [2]error
	for i, name := range loaderFiles(runtime.GOARCH) {
		names[i] = filepath.Join(p.Dir, name)
		data[i], problems[i] = os.ReadFile(names[i])
	}
	isShipped := func(program []byte) bool {
		return slices.ContainsFunc(shipped, func(other []byte) bool { return bytes.Equal(program, other) })
	}
	for i, program := range data {
		twin := data[1-i]
		isCut := slices.ContainsFunc(append(slices.Clip(shipped), twin), func(whole []byte) bool { return len(whole) > len(program) && bytes.HasPrefix(whole, program) })
		switch {
		case problems[i] != nil:
		case len(program) == 0:
			problems[i] = errors.New("it is empty")
		case !deep:
		case isCut:
			problems[i] = errors.New("it is cut short")
		case isShipped(program), bytes.Equal(program, twin):
		case len(program) == len(twin):
			problems[i] = errors.New("it differs from its second copy")
		case slices.ContainsFunc(shipped, func(other []byte) bool { return len(other) == len(program) }):
			problems[i] = errors.New("it differs from the image's")
		case len(twin) > 0 && !bytes.HasPrefix(program, twin):
			_, problems[i] = machineOf(names[i])
		}
	}
	for i, problem := range problems {
		// Whoever has no loader in the image installs one in a way of their own.
		if problem == nil || len(shipped) == 0 && errors.Is(problem, fs.ErrNotExist) {
			continue
		}
		fix, twin := Fix{DamageError: host.DamageAt(names[i], problem)}, data[1-i]
		// The file that the firmware starts may be another program, such as shim.
		if problems[1-i] == nil && (i == 1 || isShipped(twin) || bytes.Contains(twin, []byte("#### LoaderInfo: systemd-boot"))) {
			fix.Data = twin
		} else if len(shipped) > 0 {
			fix.Data = shipped[0]
		}
		fixes = append(fixes, fix)
	}
	name := filepath.Join(p.Dir, entriesMark)
	if mark, err := os.ReadFile(name); deep && string(mark) != entriesType {
		fixes = append(fixes, Fix{host.DamageAt(name, cmp.Or(err, errors.New("its contents differ"))), []byte(entriesType)})
	}
	return fixes
}
