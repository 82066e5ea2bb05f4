package hostfiles

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Programs are the executables of the applier layer.
type Programs struct {
	Applier, Init []byte
}

var machines = map[string]elf.Machine{
	"amd64":   elf.EM_X86_64,
	"arm64":   elf.EM_AARCH64,
	"ppc64le": elf.EM_PPC64,
	"s390x":   elf.EM_S390,
	"riscv64": elf.EM_RISCV,
}

// Find reads the programs for an OCI architecture. It looks in dir, in its
// subfolder linux-ARCH, and where an installation whose commands are in dir
// keeps them.
func Find(dir, arch string) (Programs, error) {
	library := filepath.Join(dir, "..", "lib", "hostlayer")
	dirs := []string{filepath.Join(dir, "linux-"+arch), dir, filepath.Join(library, "linux-"+arch), library}
	applier, err := findProgram(dirs, "hostlayer-applier", arch)
	if err != nil {
		return Programs{}, err
	}
	first, err := findProgram(dirs, "hostlayer-init", arch)
	return Programs{applier, first}, err
}

// BesideExecutable returns the folder of the running program, past any symlink to it.
func BesideExecutable() (string, error) {
	self, err := os.Executable()
	return filepath.Dir(self), err
}

func findProgram(dirs []string, name, arch string) ([]byte, error) {
	failure := fmt.Errorf("no %s for %s is in %s or %s", name, arch, dirs[1], dirs[0])
	for _, dir := range dirs {
		file := filepath.Join(dir, name)
		data, err := mapFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if err = checkProgram(data, arch); err == nil {
			return data, nil
		}
		failure = fmt.Errorf("%s %w", file, err)
	}
	return nil, failure
}

// mapFile keeps the file mapped until the process ends. Copying the applier into
// fresh memory would take an eighth of a warm build.
func mapFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	if info, err := file.Stat(); err == nil {
		if data, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_PRIVATE); err == nil {
			return data, nil
		}
	}
	return io.ReadAll(file)
}

// checkProgram refuses what a host could not start before any library is mounted.
func checkProgram(data []byte, arch string) error {
	program, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return errors.New("is not a Linux program")
	}
	if want, known := machines[arch]; !known || program.Machine != want {
		return fmt.Errorf("is built for %s, and the image for %s", program.Machine, arch)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("is dynamically linked (build it with CGO_ENABLED=0)")
	}
	return nil
}
