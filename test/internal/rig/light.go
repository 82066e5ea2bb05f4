package rig

import (
	"debug/elf"
	"encoding/binary"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// Light gives the pipeline's images empty host programs, and returns it. An
// offline host never runs those, and they are nearly all of a small image's bytes.
func (p *Pipeline) Light() *Pipeline {
	p.t.Helper()
	p.Flags = append(p.Flags, "--applier", EmptyPrograms(p.t, runtime.GOARCH))
	return p
}

// EmptyPrograms returns a folder with host programs for each architecture, which are ELF headers alone.
func EmptyPrograms(t testing.TB, architectures ...string) string {
	t.Helper()
	dir := TreeAt(t, t.TempDir())
	for _, arch := range architectures {
		for _, name := range []string{"hostlayer-applier", "hostlayer-init"} {
			dir.Write(filepath.Join("linux-"+arch, name), EmptyProgram(t, arch))
		}
	}
	return dir.Dir
}

// EmptyProgram returns the bytes of one of EmptyPrograms.
func EmptyProgram(t testing.TB, arch string) string {
	t.Helper()
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "riscv64": elf.EM_RISCV}
	head := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machines[arch]), Version: uint32(elf.EV_CURRENT)}
	copy(head.Ident[:], elf.ELFMAG+string([]byte{byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)}))
	program, err := binary.Append(nil, binary.LittleEndian, head)
	testkit.Must(t, err)
	return string(program)
}
