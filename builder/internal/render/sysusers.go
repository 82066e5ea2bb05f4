package render

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
)

// sysusersName is stricter than useradd, and one bad line fails the service.
var sysusersName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,30}$`)

// sysusers repeats the new accounts for ostree hosts, where one local edit of
// an account file hides every later image's version of it.
type sysusers struct{ lines []sysusersLine }

// sysusersLine has a gid only where it declares its group.
type sysusersLine struct{ group, gid, text string }

func (s *sysusers) group(name string, gid int) {
	if sysusersName.MatchString(name) {
		s.lines = append(s.lines, sysusersLine{name, strconv.Itoa(gid), fmt.Sprintf("g %s %d", name, gid)})
	}
}

func (s *sysusers) user(row accounts.Row) {
	if sysusersName.MatchString(row[accounts.Name]) {
		s.lines = append(s.lines, sysusersLine{text: fmt.Sprintf("u %s %s:%s %s %s %s",
			row[accounts.Name], row[accounts.PasswdUID], s.primary(row[accounts.PasswdGID]),
			sysusersField(row[accounts.PasswdGecos]), sysusersField(row[accounts.PasswdHome]), sysusersField(row[accounts.PasswdShell]))})
	}
}

// primary names a new group, since a host may have given its ID to another, which the user would then join.
func (s *sysusers) primary(gid string) string {
	for _, line := range s.lines {
		if line.gid == gid {
			return line.group
		}
	}
	return gid
}

func (s *sysusers) member(user, group string) {
	if sysusersName.MatchString(user) && sysusersName.MatchString(group) {
		s.lines = append(s.lines, sysusersLine{group: group, text: "m " + user + " " + group})
	}
}

// forget drops the lines that would bring a removed group back.
func (s *sysusers) forget(group string) {
	s.lines = slices.DeleteFunc(s.lines, func(line sysusersLine) bool { return line.group == group })
}

func (s *sysusers) bytes() []byte {
	var data []byte
	for _, line := range s.lines {
		data = append(append(data, line.text...), '\n')
	}
	return data
}

var sysusersEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%")

func sysusersField(text string) string {
	if text == "" {
		return "-"
	}
	return `"` + sysusersEscapes.Replace(text) + `"`
}
