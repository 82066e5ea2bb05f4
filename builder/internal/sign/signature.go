package sign

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sigstore/sigstore/pkg/signature/payload"
)

const (
	mediaType  = "application/vnd.dev.cosign.simplesigning.v1+json"
	annotation = "dev.cosignproject.cosign/signature"
)

// Signature vouches that a manifest is the image of some name.
type Signature struct {
	// Of is the manifest's digest.
	Of digest.Digest
	// Payload is the claim that was signed.
	Payload []byte
	value   string
	key     *Key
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
	return Signature{manifest, claim, base64.StdEncoding.EncodeToString(value), k}, nil
}

// Tag is where a registry keeps the manifest's signatures, as the layers of one image.
func (s Signature) Tag() string { return s.Of.Algorithm().String() + "-" + s.Of.Encoded() + ".sig" }

// Layer describes s in that image. Its blob is Payload.
func (s Signature) Layer() v1.Descriptor {
	return v1.Descriptor{
		MediaType: mediaType, Digest: digest.FromBytes(s.Payload), Size: int64(len(s.Payload)),
		Annotations: map[string]string{annotation: s.value},
	}
}

// Repeats reports whether layer makes the same claim with the same key. Signing
// is random, so the bytes would not tell.
func (s Signature) Repeats(layer v1.Descriptor) bool {
	value, err := base64.StdEncoding.DecodeString(layer.Annotations[annotation])
	return err == nil && layer.MediaType == mediaType && layer.Digest == digest.FromBytes(s.Payload) &&
		s.key.signer.VerifySignature(bytes.NewReader(value), bytes.NewReader(s.Payload)) == nil
}

// File returns s as the dir transport keeps it.
func (s Signature) File() ([]byte, error) {
	data, err := json.Marshal(struct {
		MIMEType    string            `json:"mimeType"`
		Payload     []byte            `json:"payload"`
		Annotations map[string]string `json:"annotations"`
	}{mediaType, s.Payload, s.Layer().Annotations})
	return append([]byte("\x00sigstore-json\n"), data...), err
}
