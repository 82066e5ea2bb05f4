package rig

import (
	"fmt"
	"testing"
)

// SignedPolicy returns a policy.json that asks every image for a signature by the
// public key in that file. identity is the rule's signedIdentity, or empty for the default.
func SignedPolicy(publicKey, identity string) string {
	if identity != "" {
		identity = `, "signedIdentity": ` + identity
	}
	return fmt.Sprintf(`{"default": [{"type": "sigstoreSigned", "keyPath": %q%s}]}`, publicKey, identity)
}

// ExactRepository is the signedIdentity for an image that is kept in a folder.
func ExactRepository(name string) string {
	return fmt.Sprintf(`{"type": "exactRepository", "dockerRepository": %q}`, name)
}

// File writes text to a new file, and returns its path.
func File(t testing.TB, text string) string {
	t.Helper()
	dir := TreeAt(t, t.TempDir())
	dir.Write("file", text)
	return dir.Path("file")
}
