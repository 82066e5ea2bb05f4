package packages

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// tmpfilesPath sorts last, so that a package's own line for a path wins.
const tmpfilesPath = "/usr/lib/tmpfiles.d/zz-hostlayer-packages.conf"

// plainWord needs no quoting in a tmpfiles.d line, and holds no specifier.
var plainWord = regexp.MustCompile(`^[\w./@+-]+$`)

// declareStateDirs has systemd make the packages' new directories in /var. An
// image's /var reaches a host only when that is installed.
func (c *changes) declareStateDirs() error {
	db, err := accounts.Load(c)
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		dir := c.files[name]
		if _, existed := c.base.Node(name); !existed && dir.Type == layers.TypeDir && tree.Within(name, "/var") && plainWord.MatchString(name) {
			fmt.Fprintf(&lines, "d %s %04o %s %s -\n", name, dir.Mode, nameOf(dir.UID, db.Passwd, db.LibPasswd), nameOf(dir.GID, db.Group, db.LibGroup))
		}
	}
	if lines.Len() > 0 {
		c.files[tmpfilesPath] = tarball.Regular(tmpfilesPath, 0o644, []byte(lines.String()))
	}
	return nil
}

// nameOf prefers the name, since a host may have given the account another ID.
func nameOf(id int, tables ...*accounts.Table) string {
	const idColumn = 2
	for _, table := range tables {
		if table == nil {
			continue
		}
		for _, row := range table.Rows() {
			if has, ok := row.ID(idColumn); ok && has == id && plainWord.MatchString(row.Field(0)) {
				return row.Field(0)
			}
		}
	}
	return strconv.Itoa(id)
}
