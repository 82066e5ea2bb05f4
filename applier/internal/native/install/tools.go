package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// tools maps the name of each outside program to its path.
type tools map[string]string

func findTools() (tools, error) {
	found := tools{}
	var missing []error
	for _, tool := range []struct{ name, packages string }{
		{"sfdisk", "fdisk (Debian) or util-linux (Fedora)"},
		{"mkfs.ext4", "e2fsprogs"},
		{"mkfs.vfat", "dosfstools"},
		{"mcopy", "mtools"},
	} {
		path, err := exec.LookPath(tool.name)
		if err != nil {
			missing = append(missing, errdefs.Mark(ErrNoProgram, fmt.Errorf("needs the program %s, which is not in PATH: install the package %s", tool.name, tool.packages)))
		}
		found[tool.name] = path
	}
	return found, errors.Join(missing...)
}

// format fills the blank disk at name from the host in from. The partition
// table comes last, so a disk that was cut off does not boot.
func (t tools) format(ctx context.Context, name string, l *layout, from *sysroot.Root) error {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	// mtools reads "@@" and drive letters in a name, so it gets a plain one.
	work := filepath.Dir(from.Dir)
	if err := os.Symlink(name, filepath.Join(work, "disk")); err != nil {
		return err
	}
	fill := []string{"mcopy", "-s", "-Q", "-i", "disk@@" + number(margin)}
	entries, err := os.ReadDir(from.Boot)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		fill = append(fill, filepath.Join(filepath.Base(from.Boot), entry.Name()))
	}
	for _, args := range [][]string{
		// The type keeps a small root from getting settings that would not suit it once it has grown.
		{"mkfs.ext4", "-q", "-F", "-T", "default", "-b", "4096", "-m", "1", "-i", number(l.bytesPerInode), "-L", "hostlayer-root",
			"-E", "offset=" + number(l.rootStart()), "-d", from.Dir, name, number(l.rootSize()/1024) + "k"},
		{"mkfs.vfat", "-I", "--mbr=n", "-F", "32", "-n", "HOSTLAYER", "-S", number(l.sector), "-s", number(max(1, 4096/l.sector)),
			"-h", number(margin / l.sector), "--offset", number(margin / l.sector), name, number(l.bootSize / 1024)},
		append(fill, "::/"),
	} {
		if err := t.run(ctx, work, "", args...); err != nil {
			return err
		}
	}
	return t.run(ctx, work, l.table(), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe", "never", "--wipe-partitions", "never", name)
}

func (t tools) run(ctx context.Context, dir, input string, args ...string) error {
	cmd := exec.CommandContext(ctx, t[args[0]], args[1:]...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
	cmd.Env = append(os.Environ(), "MTOOLS_SKIP_CHECK=1")
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return fmt.Errorf("%s: %w\n%s", args[0], err, bytes.TrimSpace(output))
}
