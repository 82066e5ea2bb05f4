package check

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

func (c *checker) checkAccounts() {
	for _, user := range c.Spec.Users {
		if user.Absent {
			continue
		}
		c.checkPassword(user.Place, "user "+user.Name, user.PasswordHash)
		// A missing shell is one way to refuse logins.
		if shell := user.Shell; shell != nil && path.IsAbs(*shell) && !slices.Contains(list("nologin false true"), path.Base(*shell)) && c.lacks(*shell) {
			c.problems.Report(problem.UserShell, user.Place, *shell, "%s cannot log in, since the image has no %s: %s", user.Name, *shell, c.fixPath(*shell, "add it to the base, or choose another shell"))
		}
		c.checkKeys(user)
	}
	for _, group := range c.Spec.Groups {
		if !group.Absent {
			c.checkPassword(group.Place, "group "+group.Name, group.PasswordHash)
		}
	}
}

func (c *checker) checkPassword(at problem.Place, who string, hash *string) {
	// These marks only lock an account.
	if hash == nil || strings.Trim(*hash, "*!x") == "" {
		return
	}
	c.problems.Report(problem.Secret, at, "", "%s has a password hash, %s", who, secretAdvice)
	// The oldest kind of hash has 13 characters, and no $.
	if text := *hash; !strings.ContainsAny(text[:1], "$!*_") && len(text) != 13 {
		c.problems.Report(problem.UserPassword, at, "", "the passwordHash of %s is no hash, so no password matches it: give what `mkpasswd` prints", who)
	}
}

func (c *checker) checkKeys(user spec.User) {
	// The shortest key has 68 characters. Far below that it is a placeholder, and not a damaged key.
	const standIn = 56
	for i, key := range user.SSHAuthorizedKeys {
		for line := range strings.Lines(key) {
			words := strings.Fields(line)
			if len(words) == 0 || words[0][0] == '#' {
				continue
			}
			isPath := len(words) == 1 && strings.HasSuffix(words[0], ".pub")
			isLong := slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(w, "AAAA") && len(w) >= standIn })
			// The library knows the common types only.
			isOther := slices.ContainsFunc(words, func(w string) bool { return strings.Contains(w, "@openssh.com") || strings.Contains(w, "ssh-ml") })
			if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil && (isPath || isLong && !isOther) {
				c.problems.Report(problem.UserKey, user.Place, "", "sshd cannot read key %d of %s: paste the whole line of its .pub file", i+1, user.Name)
			}
		}
	}
}

// checkAuthorizedKeys is for a file of keys that is declared as a file. Sshd reads it as its user.
func (c *checker) checkAuthorizedKeys(f *file) {
	switch mode := f.stat.Mode; {
	case mode&0o002 != 0:
		c.report(problem.FileMode, f, 0, "sshd refuses it with mode %04o: give it mode 0600", mode)
	case mode&0o004 == 0 && f.User == (spec.Owner{}) && f.Group == (spec.Owner{}) && f.stat.UID == 0 && strings.Contains(f.Path, "/home/"):
		c.report(problem.FileMode, f, 0, "it is root's with mode %04o, so sshd cannot read it for its user: give it that user", mode)
	}
}
