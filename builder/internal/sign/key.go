// Package sign makes sigstore signatures with a key, in the form that cosign and
// containers/image both verify. It contacts no service.
package sign

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/encrypted"
	"github.com/sigstore/sigstore/pkg/signature"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Key is a private key.
type Key struct{ signer signature.SignerVerifier }

// Load reads the key in a file, or with env://NAME in a variable. Its passphrase
// is the first line of passphraseFile, or else $COSIGN_PASSWORD.
func Load(place, passphraseFile string, getenv func(string) string) (*Key, error) {
	text, err := readKey(place, getenv)
	if err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "--sign-key: %w", err)
	}
	passphrase := []byte(getenv("COSIGN_PASSWORD"))
	if passphraseFile != "" {
		if passphrase, err = os.ReadFile(passphraseFile); err != nil {
			return nil, errdefs.Errorf(errdefs.BadInput, "--sign-passphrase-file: %w", err)
		}
		passphrase, _, _ = bytes.Cut(passphrase, []byte("\n"))
		passphrase = bytes.TrimSuffix(passphrase, []byte("\r"))
	}
	private, err := parseKey(text, passphrase)
	if err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "--sign-key %s: %w", place, err)
	}
	signer, err := signature.LoadSignerVerifier(private, crypto.SHA256)
	if err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "--sign-key %s: %w: use an ECDSA, RSA or Ed25519 key", place, err)
	}
	return &Key{signer}, nil
}

func readKey(place string, getenv func(string) string) ([]byte, error) {
	scheme, name, found := strings.Cut(place, "://")
	switch {
	// The message must not repeat it, since CI logs are read by many.
	case strings.Contains(place, "PRIVATE KEY"):
		return nil, errors.New("this is the key itself: name its file, or its variable as env://NAME")
	case place == "":
		return nil, errors.New("it is empty: name a file, or a variable as env://NAME")
	case !found:
		return os.ReadFile(place)
	case scheme != "env":
		return nil, fmt.Errorf("keys in %s:// are not supported: name a file or env://NAME, or sign with cosign after the build", scheme)
	case getenv(name) == "":
		return nil, fmt.Errorf("the variable %s is empty: put the private key in it", name)
	}
	return []byte(getenv(name)), nil
}

func parseKey(text, passphrase []byte) (crypto.PrivateKey, error) {
	const cure = "give the cosign.key that `cosign generate-key-pair` wrote"
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("it is not in PEM form: " + cure)
	}
	switch block.Type {
	case "ENCRYPTED SIGSTORE PRIVATE KEY", "ENCRYPTED COSIGN PRIVATE KEY":
		plain, err := encrypted.Decrypt(block.Bytes, passphrase)
		if err != nil {
			return nil, fmt.Errorf("%w: give its passphrase in COSIGN_PASSWORD or with --sign-passphrase-file", err)
		}
		return x509.ParsePKCS8PrivateKey(plain)
	case "PRIVATE KEY":
		return x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	return nil, fmt.Errorf("it is of the type %q: %s", block.Type, cure)
}
