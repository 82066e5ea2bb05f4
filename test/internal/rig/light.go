package rig

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// Light gives the pipeline's images empty host programs, and returns it. An
// offline host never runs those, and they are nearly all of a small image's bytes.
func (p *Pipeline) Light() *Pipeline {
	p.t.Helper()
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	head := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machines[runtime.GOARCH]), Version: uint32(elf.EV_CURRENT)}
	copy(head.Ident[:], elf.ELFMAG+string([]byte{byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)}))
	program, err := binary.Append(nil, binary.LittleEndian, head)
	testkit.Must(p.t, err)
	dir := p.t.TempDir()
	for _, name := range []string{"hostlayer-applier", "hostlayer-init"} {
		testkit.Must(p.t, os.WriteFile(filepath.Join(dir, name), program, 0o755))
	}
	p.Flags = append(p.Flags, "--applier", dir)
	return p
}
