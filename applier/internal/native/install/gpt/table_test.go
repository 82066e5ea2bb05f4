package gpt_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/install/gpt"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const (
	mib    = 1 << 20
	second = "0a1b2c3d-4e5f-4a7b-8c9d-0e1f2a3b4c5d"
)

// enlarged returns a disk of 64 MiB that sfdisk partitioned when it had 16.
func enlarged(t *testing.T) *os.File {
	t.Helper()
	disk, err := os.Create(t.TempDir() + "/disk")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = disk.Close() })
	testkit.Must(t, disk.Truncate(16*mib))
	sfdisk := exec.Command(testkit.NeedProgram(t, "sfdisk"), "--quiet", "--no-reread", "--no-tell-kernel", disk.Name())
	sfdisk.Stdin = strings.NewReader("label: gpt\nstart=1M, size=4M\nstart=5M, size=10M, uuid=" + second + "\n")
	testkit.RunCommand(t, sfdisk).Want(t, 0)
	testkit.Must(t, disk.Truncate(64*mib))
	return disk
}

// failing loses power after some writes.
type failing struct {
	*os.File
	writes int
}

var errCut = errors.New("power cut")

func (f *failing) WriteAt(data []byte, at int64) (int, error) {
	if f.writes--; f.writes < 0 {
		return 0, errCut
	}
	return f.File.WriteAt(data, at)
}

func (f *failing) Sync() error { return nil }

func extend(t *testing.T, disk gpt.Device, number int) (int64, error) {
	t.Helper()
	table, err := gpt.Read(disk, 512)
	testkit.Must(t, err)
	_, length, err := table.Extend(number, 64*mib)
	return length, err
}

func TestExtendIsFinishedAfterAnyCut(t *testing.T) {
	for writes, cut := 0, errCut; errors.Is(cut, errCut); writes++ {
		disk := enlarged(t)
		_, cut = extend(t, &failing{disk, writes}, 2)
		if length, err := extend(t, &failing{disk, 100}, 2); length != 58*mib || err != nil {
			t.Fatalf("after %d writes: got %d bytes (%v), want 58 MiB", writes, length, err)
		}
		if result := testkit.Run(t, "sfdisk", "--verify", "--list", disk.Name()).Want(t, 0, "No errors detected", " 58M "); result.Stderr != "" {
			t.Errorf("after %d writes, sfdisk says: %s", writes, result.Stderr)
		}
		if _, err := extend(t, &failing{disk, 0}, 2); err != nil {
			t.Errorf("a table that is done was written again: %v", err)
		}
	}
}

func TestAPartitionBeforeAnotherKeepsItsSize(t *testing.T) {
	if length, err := extend(t, &failing{enlarged(t), 0}, 1); length != 4*mib || err != nil {
		t.Errorf("got %d bytes (%v), want 4 MiB", length, err)
	}
}

func TestNumber(t *testing.T) {
	table, err := gpt.Read(enlarged(t), 512)
	testkit.Must(t, err)
	if own, other := table.Number(strings.ToUpper(second)), table.Number("1"+second[1:]); own != 2 || other != 0 {
		t.Errorf("got partitions %d and %d, want 2 and 0", own, other)
	}
}

func TestADamagedTableIsRefused(t *testing.T) {
	for _, at := range []int64{512, 512 + 40, 1024 + 170} {
		disk := enlarged(t)
		_, err := disk.WriteAt([]byte{0xaa}, at)
		testkit.Must(t, err)
		if _, err := gpt.Read(disk, 512); err == nil {
			t.Errorf("damage at byte %d went unnoticed", at)
		}
	}
}
