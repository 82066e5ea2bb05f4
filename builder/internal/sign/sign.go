// Package sign makes sigstore signatures with a key, in the form that cosign and
// containers/image both verify. It contacts no service.
package sign

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/secure-systems-lab/go-securesystemslib/encrypted"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/payload"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// These mark the errors for which the command line has advice.
var (
	ErrReadKey        = errors.New("the key cannot be read")
	ErrBadKey         = errors.New("the key cannot be used")
	ErrReadPassphrase = errors.New("the passphrase cannot be read")
	ErrPassphrase     = errors.New("the passphrase is wrong")
)

// Key is a private key.
type Key struct{ signer signature.SignerVerifier }

// Load reads the key in a file, or with env://NAME in a variable. Its passphrase
// is the first line of passphraseFile, or else $COSIGN_PASSWORD.
func Load(place, passphraseFile string, getenv func(string) string) (*Key, error) {
	text, err := readKey(place, getenv)
	if err != nil {
		return nil, errdefs.Mark(ErrReadKey, errdefs.With(errdefs.BadInput, err))
	}
	passphrase := []byte(getenv("COSIGN_PASSWORD"))
	if passphraseFile != "" {
		if passphrase, err = os.ReadFile(passphraseFile); err != nil {
			return nil, errdefs.Mark(ErrReadPassphrase, errdefs.With(errdefs.BadInput, err))
		}
		passphrase, _, _ = bytes.Cut(passphrase, []byte("\n"))
		passphrase = bytes.TrimSuffix(passphrase, []byte("\r"))
	}
	private, err := parseKey(text, passphrase)
	if err != nil {
		return nil, errdefs.Mark(ErrBadKey, errdefs.Errorf(errdefs.BadInput, "%s: %w", place, err))
	}
	signer, err := signature.LoadSignerVerifier(private, crypto.SHA256)
	if err != nil {
		return nil, errdefs.Mark(ErrBadKey, errdefs.Errorf(errdefs.BadInput, "%s: %w: use an ECDSA, RSA or Ed25519 key", place, err))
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
	const fix = "give the cosign.key that `cosign generate-key-pair` wrote"
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("it is not in PEM form: " + fix)
	}
	switch block.Type {
	case "ENCRYPTED SIGSTORE PRIVATE KEY", "ENCRYPTED COSIGN PRIVATE KEY":
		plain, err := encrypted.Decrypt(block.Bytes, passphrase)
		if err != nil {
			return nil, errdefs.Mark(ErrPassphrase, err)
		}
		return x509.ParsePKCS8PrivateKey(plain)
	case "PRIVATE KEY":
		return x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	return nil, fmt.Errorf("it is of the type %q: %s", block.Type, fix)
}

const (
	mediaType  = "application/vnd.dev.cosign.simplesigning.v1+json"
	annotation = "dev.cosignproject.cosign/signature"
)

// dirPrefix starts a sigstore signature's file in the dir transport.
const dirPrefix = "\x00sigstore-json\n"

// Signature vouches that a manifest is the image of some name.
type Signature struct {
	// Of is the manifest's digest.
	Of        digest.Digest `json:"-"`
	MediaType string        `json:"mimeType"`
	// Payload is the claim that was signed.
	Payload []byte `json:"payload"`
	// Annotations hold the signature proper, and any certificate.
	Annotations map[string]string `json:"annotations"`
	// key is nil for a signature that was read.
	key *Key
}

// Sign signs the claim that the manifest with that digest is identity.
func (k *Key) Sign(identity string, manifest digest.Digest) (Signature, error) {
	claim, err := json.Marshal(payload.SimpleContainerImage{Critical: payload.Critical{
		Identity: payload.Identity{DockerReference: identity},
		Image:    payload.Image{DockerManifestDigest: manifest.String()},
		Type:     payload.CosignSignatureType,
	}})
	if err != nil {
		return Signature{}, err
	}
	value, err := k.signer.SignMessage(bytes.NewReader(claim))
	if err != nil {
		return Signature{}, fmt.Errorf("sign %s: %w", manifest, err)
	}
	return Signature{manifest, mediaType, claim, map[string]string{annotation: base64.StdEncoding.EncodeToString(value)}, k}, nil
}

// ExcludedBy reports whether all the keys of r are known, and k is none of them. read gives their files.
func (k *Key) ExcludedBy(r registry.Requirement, read func(name string) ([]byte, error)) bool {
	keys := slices.Concat(r.KeyDatas, [][]byte{r.KeyData})
	for _, name := range slices.Concat(r.KeyPaths, []string{r.KeyPath}) {
		if name == "" {
			continue
		}
		public, err := read(name)
		if err != nil || len(public) == 0 {
			return false
		}
		keys = append(keys, public)
	}
	known := slices.ContainsFunc(keys, func(public []byte) bool { return len(public) > 0 })
	return r.Type == registry.Sigstore && known && !slices.ContainsFunc(keys, k.matches)
}

// matches reports whether public, in PEM, is the key's own other half.
func (k *Key) matches(public []byte) bool {
	theirs, errTheirs := cryptoutils.UnmarshalPEMToPublicKey(public)
	own, errOwn := k.signer.PublicKey()
	return errTheirs == nil && errOwn == nil && cryptoutils.EqualKeys(own, theirs) == nil
}

// Tag is where a registry keeps a manifest's signatures, as the layers of one image.
func Tag(manifest digest.Digest) string {
	return manifest.Algorithm().String() + "-" + manifest.Encoded() + ".sig"
}

// Identity returns the name that s claims, unverified, or "".
func (s Signature) Identity() string {
	var claim payload.SimpleContainerImage
	_ = json.Unmarshal(s.Payload, &claim) // a payload of another form claims none
	return claim.Critical.Identity.DockerReference
}

// Layer describes s in the image at Tag. Its blob is Payload.
func (s Signature) Layer() v1.Descriptor {
	return v1.Descriptor{MediaType: s.MediaType, Digest: digest.FromBytes(s.Payload), Size: int64(len(s.Payload)), Annotations: s.Annotations}
}

// Repeats reports whether layer makes the same claim with the same key. Signing
// is random, so for a new signature the bytes would not tell.
func (s Signature) Repeats(layer v1.Descriptor) bool {
	if layer.MediaType != s.MediaType || layer.Digest != digest.FromBytes(s.Payload) {
		return false
	}
	if s.key == nil {
		return maps.Equal(layer.Annotations, s.Annotations)
	}
	value, err := base64.StdEncoding.DecodeString(layer.Annotations[annotation])
	return err == nil && s.key.signer.VerifySignature(bytes.NewReader(value), bytes.NewReader(s.Payload)) == nil
}

// File returns s as the dir transport keeps it.
func (s Signature) File() ([]byte, error) {
	data, err := json.Marshal(s)
	return append([]byte(dirPrefix), data...), err
}

// ParseFile is the inverse of File. ok is false for a signature that is not sigstore's.
func ParseFile(of digest.Digest, file []byte) (s Signature, ok bool, err error) {
	s.Of = of
	if file, ok = bytes.CutPrefix(file, []byte(dirPrefix)); ok {
		err = json.Unmarshal(file, &s)
	}
	return s, ok, err
}
