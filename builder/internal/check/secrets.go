package check

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

const secretAdvice = "which anyone who can pull the image can read: keep the repository private, or give the secret to hosts at their first boot"

type secretPattern struct {
	what string
	// A pattern is tried only where one of its markers occurs, which keeps large files quick.
	markers []string
	pattern func() *regexp.Regexp
	// guessed is for a pattern that goes by a name. It counts in a line of text, and
	// its group is the value, which must not look like a reference or a placeholder.
	guessed bool
}

var secretPatterns = []secretPattern{
	{"a private key", []string{"PRIVATE KEY"}, document.Pattern(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----`), false},
	{"a pull secret", list(`"auths"`), document.Pattern(`"(auth|password|identitytoken)"\s*:\s*"[^"]`), false},
	{"a password hash", list(":$"), document.Pattern(`:\$(1|2[aby]|5|6|7|y|gy|apr1)\$[./\w=]+\$[./\w$]{16}`), false},
	{
		"a password or token in a variable", list("SECRET PASSW PASSPHRASE TOKEN _KEY APIKEY"),
		document.Pattern(`^[ \t]*(?:export +|(?:Default)?Environment *=(?:.*[ "'])?)?\w*(?:SECRET|PASSWORD|PASSWD|PASSPHRASE|TOKEN|(?:API|SECRET|SECRET_ACCESS|PRIVATE|AUTH|LICENSE)_?KEY)=["']?([^\s"']+)`), true,
	},
	{"an access token", list("ghp_ ghs_ github_pat_ glpat- xoxb- xoxp- tskey-"), document.Pattern(`\b((?:gh[ps]_|github_pat_|glpat-|xox[bp]-|tskey-)[\w-]{20,})`), true},
	{"a password in a URL", list("://"), document.Pattern(`^[^#;\n]*\b[a-z]+://[^\s/:@]+:([^\s/@]+)@\w`), true},
	{"a key or password for a network", list("PrivateKey PresharedKey psk="), document.Pattern(`^[ \t]*(?:PrivateKey|PresharedKey|psk) *= *"?([^\s"]{8,})`), true},
}

// checkSecrets looks at the config's own bytes only; the base's are in a registry already.
func (c *checker) checkSecrets(f *file) {
	if strings.HasPrefix(f.Resolved, "/etc/credstore/") && len(f.Data) > f.Kept {
		at, _ := f.place(1 + bytes.Count(f.Data[:f.Kept], []byte("\n")))
		c.problems.Report(problem.Secret, at, f.Path, "%s holds a credential, %s", f.Path, secretAdvice)
		return
	}
	isText := f.text != "" && !strings.Contains(f.text, "\x00")
	for _, secret := range secretPatterns {
		if secret.guessed && !isText {
			continue
		}
		if start := secret.find(f.Data[f.Kept:]); start >= 0 {
			at, _ := f.place(1 + bytes.Count(f.Data[:f.Kept+start], []byte("\n")))
			c.problems.Report(problem.Secret, at, f.Path, "%s holds %s, %s", f.Path, secret.what, secretAdvice)
		}
	}
}

func (s *secretPattern) isMarked(data []byte) bool {
	return slices.ContainsFunc(s.markers, func(marker string) bool { return bytes.Contains(data, []byte(marker)) })
}

// find returns the offset of the first secret, or of its line, or -1.
func (s *secretPattern) find(data []byte) int {
	if !s.isMarked(data) {
		return -1
	}
	if !s.guessed {
		return append(s.pattern().FindIndex(data), -1)[0]
	}
	start := 0
	for line := range bytes.Lines(data) {
		if s.isMarked(line) {
			if match := s.pattern().FindSubmatch(line); match != nil && isLiteral(string(match[1])) {
				return start
			}
		}
		start += len(line)
	}
	return -1
}

// reference matches the name of a key's file or of a Kubernetes Secret, and the start of a call or a look-up in a program.
var reference = document.Pattern(`^([\w./-]+\.(key|pem|json|txt|ya?ml)|id_(rsa|ecdsa|ed25519)|([a-z]+-)*(pull|tls)-secret|[a-z_.]+[(\[]([\w.]*[)\]].*)?)$`)

// isLiteral is false for a value that stands for a secret and is none.
func isLiteral(value string) bool {
	lower := strings.ToLower(value)
	return len(value) >= 4 && !strings.ContainsAny(value[:1], "$/%<{`(@~\\") && !reference().MatchString(value) && !strings.Contains(value, "${") && !strings.Contains(value, "$(") &&
		!strings.HasPrefix(value, "./") && !strings.Contains(value, "://") && strings.Trim(lower, "x*._-") != "" &&
		!slices.Contains(list("true false none null unset password passwd pass secret token changeme change_me replace_me required optional disabled enabled always never auto prompt"), lower)
}
