package fragment

import (
	"regexp"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
)

var (
	publicKey = regexp.MustCompile(`^\s*(#|$)|(^|\s)(ssh|ecdsa|sk)-\S+\s+\S`)
	// cryptHash matches what crypt(3) writes, old DES included, and the marks that lock an account.
	cryptHash = regexp.MustCompile(`^(x?$|[*!$]|[./0-9A-Za-z]{13}$)`)
)

func (c *checker) checkUser(user *types.PasswdUser, at document.Cursor) {
	c.needs("3.2.0", at, "shouldExist")
	c.checkName(&user.Name, nil, at)
	for _, key := range at.At("sshAuthorizedKeys").Items() {
		switch text := key.Value(); {
		case strings.Contains(text, " AAAA"): // The comment of a real key may hold anything.
		case document.Variable(text) != "":
			suspectPlaceholder(key)
		case !publicKey.MatchString(text):
			key.Warnf("this is no SSH public key, so it lets nobody in; paste the line from the .pub file")
		}
	}
	checkHash(user.PasswordHash, at)
	user.SSHAuthorizedKeys, user.Groups = distinct(user.SSHAuthorizedKeys), distinct(user.Groups)
}

// checkHash drops the line break that ends a YAML block.
func checkHash(hash *string, account document.Cursor) {
	if hash == nil {
		return
	}
	*hash = strings.TrimSpace(*hash)
	switch at := account.At("passwordHash"); {
	// A real hash is full of $x.
	case document.Placeholder(*hash) != "", strings.HasPrefix(*hash, "$") && strings.Count(*hash, "$") == 1:
		suspectPlaceholder(at)
	case !cryptHash.MatchString(*hash):
		at.Warnf("this is no password hash, so no password will match it; make one with openssl passwd -6")
	}
}

// distinct drops empty and repeated items, which change nothing in a set.
func distinct[T ~string](items []T) []T {
	seen := map[T]bool{"": true}
	var kept []T
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			kept = append(kept, item)
		}
	}
	return kept
}
