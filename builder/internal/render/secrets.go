package render

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

// A pattern is tried only where its marker occurs, which keeps large files quick.
var secretPatterns = []struct {
	what    string
	marker  string
	pattern *regexp.Regexp
}{
	{"a private key", "PRIVATE KEY", regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----`)},
	{"a pull secret", `"auths"`, regexp.MustCompile(`"(auth|password|identitytoken)"\s*:\s*"[^"]`)},
	{"a password hash", ":$", regexp.MustCompile(`:\$(1|2[aby]|5|6|7|y|gy|apr1)\$[./\w=]+\$[./\w$]{16}`)},
}

// warnOfSecrets names what a registry will hold and should not.
func (r *renderer) warnOfSecrets() {
	for _, e := range r.view.entries {
		if e.node == nil {
			continue
		}
		for _, secret := range secretPatterns {
			if holds(e.node, secret.marker, secret.pattern) {
				r.warnOfSecret(e.at, e.node.Path, e.node.Path+" holds "+secret.what)
			}
		}
	}
	for _, user := range r.spec.Users {
		if !user.Absent && isHash(user.PasswordHash) {
			r.warnOfSecret(user.Place, "", "user "+user.Name+" has a password hash")
		}
	}
	for _, group := range r.spec.Groups {
		if !group.Absent && isHash(group.PasswordHash) {
			r.warnOfSecret(group.Place, "", "group "+group.Name+" has a password hash")
		}
	}
}

func (r *renderer) warnOfSecret(at problem.Place, path, finding string) {
	r.problems.Report(problem.Secret, at, path, "%s, which anyone who can pull the image can read: keep the repository private, or give the secret to hosts at their first boot", finding)
}

// holds looks at the config's own bytes only; the base's are in a registry already.
func holds(node *spec.Node, marker string, pattern *regexp.Regexp) bool {
	for _, part := range append([][]byte{node.Contents}, node.Append...) {
		if bytes.Contains(part, []byte(marker)) && pattern.Match(part) {
			return true
		}
	}
	return false
}

// isHash is false for the markers that only lock an account.
func isHash(text *string) bool { return text != nil && strings.Trim(*text, "*!x") != "" }
