package bootloader_test

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// efiProgram has one section, which ends with the file.
func efiProgram(machine uint16) []byte {
	const header, section = 0x40, 0x40 + 24
	data, le := make([]byte, 1024), binary.LittleEndian
	copy(data, "MZ")
	le.PutUint32(data[0x3c:], header)
	copy(data[header:], "PE")
	le.PutUint16(data[header+4:], machine)
	le.PutUint16(data[header+6:], 1)
	le.PutUint32(data[section+16:], 512)
	le.PutUint32(data[section+20:], 512)
	return data
}

func TestCheckSuccessor(t *testing.T) {
	kernel := func(data []byte) bootloader.Kernel {
		name := t.TempDir() + "/vmlinuz"
		testkit.Must(t, os.WriteFile(name, data, 0o600))
		return bootloader.Kernel{Image: name}
	}
	whole := efiProgram(0x8664)
	for _, c := range []struct {
		running, next []byte
		want          string
	}{
		{whole, whole, ""},
		{[]byte("another kind"), nil, ""},
		{whole, whole[:1023], "cut short"},
		{whole, nil, "no EFI program"},
		{whole, efiProgram(0xaa64), "another processor"},
	} {
		partition := bootloader.Partition{Dir: t.TempDir()}
		testkit.Must(t, partition.AddKernel("kernel-a", kernel(c.running)))
		err := partition.CheckSuccessor("kernel-a", kernel(c.next))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
