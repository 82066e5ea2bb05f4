package rig

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// ACLXattr holds a file's access ACL.
const ACLXattr = "system.posix_acl_access"

// Accounts returns the account files of a base in which each name is a user and a group. The IDs count up from first.
func Accounts(first int, names ...string) []tarball.File {
	passwd, group, shadow := "root:x:0:0:root:/root:/bin/sh\n", "root:x:0:\nwheel:x:10:\n", "root:*:1::::::\n"
	for i, name := range names {
		passwd += fmt.Sprintf("%s:x:%d:%[2]d::/:/bin/false\n", name, first+i)
		group += fmt.Sprintf("%s:x:%d:\n", name, first+i)
		shadow += name + ":*:1::::::\n"
	}
	return []tarball.File{
		tarball.Regular(accounts.PasswdPath, 0o644, []byte(passwd)), tarball.Regular(accounts.GroupPath, 0o644, []byte(group)),
		tarball.Regular(accounts.ShadowPath, 0o600, []byte(shadow)),
	}
}

// Owned returns file with an owner.
func Owned(file tarball.File, uid, gid int) tarball.File {
	file.UID, file.GID = uid, gid
	return file
}

// ACL returns the xattr for a file of mode 0640 that one more user and one more group may read.
func ACL(uid, gid int) string {
	const none = 1<<32 - 1
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][3]uint32{{0x01, 6, none}, {0x02, 4, uint32(uid)}, {0x04, 4, none}, {0x08, 4, uint32(gid)}, {0x10, 4, none}, {0x20, 0, none}} {
		acl = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16), entry[2])
	}
	return string(acl)
}

// ID returns an account's ID in /etc/passwd or /etc/group, or -1.
func (r Tree) ID(file, name string) int {
	r.t.Helper()
	row, _ := accounts.Parse([]byte(r.Read(file))).Get(name)
	if id, ok := row.ID(accounts.PasswdUID); ok {
		return id
	}
	return -1
}

func (r Tree) nameOf(file string, id uint32) string {
	r.t.Helper()
	number := strconv.Itoa(int(id))
	for _, row := range accounts.Parse([]byte(r.Read(file))).Rows() {
		if row.Field(accounts.PasswdUID) == number {
			return row[accounts.Name]
		}
	}
	return number
}

// Owner returns "user:group" by the tree's own accounts, and " +name" for each that an ACL lets in.
func (r Tree) Owner(name string) string {
	r.t.Helper()
	stat, _ := r.Stat(name).Sys().(*syscall.Stat_t)
	owner := []string{r.nameOf(accounts.PasswdPath, stat.Uid) + ":" + r.nameOf(accounts.GroupPath, stat.Gid)}
	acl := r.Xattr(name, ACLXattr)
	for at := 4; at < len(acl); at += 8 {
		if file := map[byte]string{0x02: accounts.PasswdPath, 0x08: accounts.GroupPath}[acl[at]]; file != "" {
			owner = append(owner, r.nameOf(file, binary.LittleEndian.Uint32([]byte(acl[at+4:]))))
		}
	}
	return strings.Join(owner, " +")
}

// WantOwner checks what Owner returns.
func (r Tree) WantOwner(name, want string) {
	r.t.Helper()
	if got := r.Owner(name); got != want {
		r.t.Errorf("%s belongs to %s, want %s", name, got, want)
	}
}

// Xattr returns an extended attribute, or "".
func (r Tree) Xattr(name, xattr string) string {
	value := make([]byte, 256)
	size, _ := unix.Lgetxattr(r.Path(name), xattr, value)
	return string(value[:max(size, 0)])
}

// Append adds text to a file.
func (r Tree) Append(name, text string) {
	r.t.Helper()
	r.Write(name, r.Read(name)+text)
}
