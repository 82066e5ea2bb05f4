package passwd

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// IDMap turns an image's user and group IDs into those that the same names
// have on a host. An ID with no name stays, and the zero value changes nothing.
type IDMap struct {
	users, groups map[int]int
	host          *accounts.DB
}

// MapIDs compares an image's account files with a host's.
func MapIDs(image, host tree.FS) (IDMap, error) {
	from, errImage := accounts.Load(image)
	to, errHost := accounts.Load(host)
	if err := errors.Join(errImage, errHost); err != nil {
		return IDMap{}, err
	}
	return mapIDs(from, to, sync.OnceValue(func() *Ledger {
		// The next merge reports a damaged ledger.
		ledger, _ := ReadLedger(host)
		return ledger
	})), nil
}

// mapIDs asks the ledger for the accounts that were deleted on the host.
func mapIDs(image, host *accounts.DB, ledger func() *Ledger) IDMap {
	orLast := func(file string, onHost func(string) (int, bool)) func(string) (int, bool) {
		return func(name string) (int, bool) {
			if id, ok := onHost(name); ok {
				return id, true
			}
			return ledger().last(file, name)
		}
	}
	return IDMap{
		users:  shifts(slices.Concat(image.Passwd.Rows(), image.LibPasswd.Rows()), orLast(accounts.PasswdPath, host.UID)),
		groups: shifts(slices.Concat(image.Group.Rows(), image.LibGroup.Rows()), orLast(accounts.GroupPath, host.GID)),
		host:   host,
	}
}

// shifts returns the IDs that differ. Where names share an ID, the first counts, as in libc.
func shifts(image []accounts.Row, onHost func(name string) (int, bool)) map[int]int {
	shifted := map[int]int{}
	for _, row := range slices.Backward(image) {
		from, named := row.ID(idColumn)
		if to, known := onHost(row[accounts.Name]); named && known {
			shifted[from] = to
		}
	}
	maps.DeleteFunc(shifted, func(from, to int) bool { return from == to || from == 0 })
	return shifted
}

// Empty reports whether the host has all of the image's IDs.
func (m IDMap) Empty() bool { return len(m.users)+len(m.groups) == 0 }

// Owner returns the host's IDs for the image's.
func (m IDMap) Owner(uid, gid int) (int, int) { return shift(m.users, uid), shift(m.groups, gid) }

func shift(shifted map[int]int, id int) int {
	if to, ok := shifted[id]; ok {
		return to
	}
	return id
}

// Node returns an image's node with the host's IDs, in its ACLs too.
func (m IDMap) Node(node tree.Node) tree.Node {
	node.UID, node.GID = m.Owner(node.UID, node.GID)
	node.Xattrs = maps.Clone(node.Xattrs)
	for _, name := range ACLs() {
		if acl, ok := node.Xattrs[name]; ok {
			node.Xattrs[name] = m.acl(acl)
		}
	}
	return node
}

// ACLs names the xattrs that hold IDs.
func ACLs() []string { return []string{"system.posix_acl_access", "system.posix_acl_default"} }

// An ACL's xattr is a version and a list of entries, each a tag, permissions and an ID.
const (
	aclHeader, aclEntry = 4, 8
	aclUser, aclGroup   = 0x02, 0x08
)

// acl keeps the entries sorted by tag and ID, as setfacl writes them.
func (m IDMap) acl(value string) string {
	if len(value)%aclEntry != aclHeader {
		return value
	}
	order := binary.LittleEndian
	entries := slices.Collect(slices.Chunk([]byte(value[aclHeader:]), aclEntry))
	for _, entry := range entries {
		switch id := int(order.Uint32(entry[4:])); order.Uint16(entry) {
		case aclUser:
			order.PutUint32(entry[4:], uint32(shift(m.users, id)))
		case aclGroup:
			order.PutUint32(entry[4:], uint32(shift(m.groups, id)))
		}
	}
	rank := func(entry []byte) int64 { return int64(order.Uint16(entry))<<32 | int64(order.Uint32(entry[4:])) }
	slices.SortFunc(entries, func(a, b []byte) int { return cmp.Compare(rank(a), rank(b)) })
	return value[:aclHeader] + string(slices.Concat(entries...))
}
