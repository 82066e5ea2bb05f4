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

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// tools maps the name of each outside program to its path.
type tools map[string]string

func findTools() (tools, error) {
	found := tools{}
	return found, errors.Join(found.find("sfdisk", "fdisk (Debian) or util-linux (Fedora)"),
		found.find("mkfs.ext4", "e2fsprogs"), found.find("mkfs.vfat", "dosfstools"), found.find("mcopy", "mtools"))
}

func (t tools) find(name, packages string) (err error) {
	if t[name], err = exec.LookPath(name); err != nil {
		return errdefs.Mark(ErrNoProgram, fmt.Errorf("needs the program %s, which is not in PATH: install the package %s", name, packages))
	}
	return nil
}

// needFor finds the program that only some machines need.
func (t tools) needFor(c *contents) error {
	if len(c.labels) == 0 {
		return nil
	}
	return t.find("debugfs", "e2fsprogs")
}

// ext4Settings take the place of this machine's /etc/mke2fs.conf, which may switch
// on features that the image's kernel or fsck does not know. One set suits every
// size, so a small root is still right once it has grown.
const ext4Settings = `[defaults]
	base_features = sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr
	default_mntopts = acl,user_xattr
	enable_periodic_fsck = 0
	inode_size = 256
[fs_types]
	ext4 = {
		features = has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize
	}
`

const settingsFile = "mke2fs.conf"

// format fills the blank disk at name from the host in from. The partition
// table comes last, so a disk that was cut off does not boot.
func (t tools) format(ctx context.Context, name string, l *layout, from *contents) error {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	// The tools read "@@", "?" and drive letters in a name, so they get a plain one.
	const disk = "disk"
	work := from.scratch
	entries, err := os.ReadDir(filepath.Join(work, bootDir))
	if err = errors.Join(err, os.Symlink(name, filepath.Join(work, disk)), os.WriteFile(filepath.Join(work, settingsFile), []byte(ext4Settings), 0o600)); err != nil {
		return err
	}
	fill := []string{"mcopy", "-s", "-Q", "-i", disk + "@@" + number(margin)}
	for _, entry := range entries {
		fill = append(fill, filepath.Join(bootDir, entry.Name()))
	}
	for _, args := range [][]string{
		{"mkfs.ext4", "-q", "-F", "-T", "default", "-b", "4096", "-m", "1", "-i", number(l.bytesPerInode), "-L", "hostlayer-root",
			"-E", "offset=" + number(l.rootStart()), "-d", rootDir, disk, number(l.rootSize()/1024) + "k"},
		{"mkfs.vfat", "-I", "--mbr=n", "-F", "32", "-n", "HOSTLAYER", "-S", number(l.sector), "-s", number(max(1, 4096/l.sector)),
			"-h", number(margin / l.sector), "--offset", number(margin / l.sector), name, number(l.bootSize / 1024)},
		append(fill, "::/"),
	} {
		if err := t.run(ctx, work, "", args...); err != nil {
			return err
		}
	}
	if len(from.labels) > 0 {
		if err := t.run(ctx, work, unlabel(from), "debugfs", "-w", "-f", "-", disk+"?offset="+number(l.rootStart())); err != nil {
			return err
		}
	}
	return t.run(ctx, work, l.table(), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe", "never", "--wipe-partitions", "never", name)
}

// unlabel returns a script for debugfs. It goes by number, so no file's name is
// parsed: mkfs gives the root inode 2, and the files those after lost+found's.
func unlabel(c *contents) string {
	const root, lostAndFound = 2, 11
	var script strings.Builder
	for _, label := range c.labels {
		fmt.Fprintf(&script, "ea_rm <%d> %s\n", root, label)
		for i := range c.onRoot.Inodes {
			fmt.Fprintf(&script, "ea_rm <%d> %s\n", lostAndFound+i, label)
		}
	}
	return script.String()
}

func (t tools) run(ctx context.Context, dir, input string, args ...string) error {
	cmd := exec.CommandContext(ctx, t[args[0]], args[1:]...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
	// The caller's time zone, locale and settings files would shape the disk.
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"),
		"HOME=" + dir, "TZ=UTC", "LC_ALL=C", "MKE2FS_CONFIG=" + settingsFile, "MTOOLS_SKIP_CHECK=1",
	}
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return fmt.Errorf("%s: %w\n%s", args[0], err, bytes.TrimSpace(output))
}
