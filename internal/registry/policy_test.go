package registry_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// signer returns a key, and the policy that trusts it.
func signer(t *testing.T) (*ecdsa.PrivateKey, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	testkit.Must(t, err)
	public := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
	return key, fmt.Sprintf(`{"default":[{"type":"sigstoreSigned","keyData":%q,"signedIdentity":{"type":"matchRepository"}}]}`, public)
}

// sign attaches a sigstore signature.
func (r repo) sign(key *ecdsa.PrivateKey, sum digest.Digest) { r.signAs(r.host, key, sum) }

func (r repo) signAs(host string, key *ecdsa.PrivateKey, sum digest.Digest) {
	payload := fmt.Appendf(nil, `{"critical":{"type":"cosign container image signature","identity":{"docker-reference":"%s/os"},`+
		`"image":{"docker-manifest-digest":%q}},"optional":null}`, host, sum)
	hash := sha256.Sum256(payload)
	signature, err := ecdsa.SignASN1(rand.Reader, key, hash[:])
	testkit.Must(r.t, err)
	layer := r.blob("application/vnd.dev.cosign.simplesigning.v1+json", payload)
	layer.Annotations = map[string]string{"dev.cosignproject.cosign/signature": base64.StdEncoding.EncodeToString(signature)}
	r.manifest("sha256-"+sum.Encoded()+".sig", ociGzip.manifest, v1.Manifest{
		Versioned: versioned, MediaType: ociGzip.manifest, Config: r.blob(ociGzip.config, []byte("{}")), Layers: []v1.Descriptor{layer},
	})
}

func TestPolicy(t *testing.T) {
	layer, _ := sample(t)
	var outage atomic.Int32
	host := testkit.Registry(t, spoil(".sig", &outage, status(http.StatusBadGateway)))
	r := repo{t, host}
	key, trusting := signer(t)
	_, trustingAnother := signer(t)
	r.sign(key, r.image("signed", "arm64", ociGzip, layer.Blob, layer.DiffID).Digest)
	unsigned := r.image("unsigned", "amd64", ociGzip, layer.Blob, layer.DiffID)
	unsigned.Platform = nil
	r.sign(key, r.manifest("index", v1.MediaTypeImageIndex,
		v1.Index{Versioned: versioned, MediaType: v1.MediaTypeImageIndex, Manifests: []v1.Descriptor{unsigned}}).Digest)

	for name, c := range map[string]struct {
		policy, tag string
		outage      int32
		want        errdefs.Kind
	}{
		"none":         {"", "unsigned", 0, errdefs.None},
		"reject":       {`{"default":[{"type":"reject"}]}`, "signed", 0, errdefs.Refused},
		"damaged":      {`{"default":`, "signed", 0, errdefs.BadInput},
		"signed":       {trusting, "signed", 0, errdefs.None},
		"signed index": {trusting, "index", 0, errdefs.None},
		"unsigned":     {trusting, "unsigned", 0, errdefs.Refused},
		"wrong key":    {trustingAnother, "signed", 0, errdefs.Refused},
		"short outage": {trusting, "signed", 1, errdefs.None},
		"long outage":  {trusting, "signed", 100, errdefs.Failure},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			opts := options(t)
			opts.Log, opts.TempDir = notice.New(&log), t.TempDir()
			writeFile(t, filepath.Join(opts.Root, "etc/containers/registries.d/default.yaml"), "default-docker:\n  lookaside: file://"+opts.Root+"\n")
			if c.policy != "" {
				writeFile(t, filepath.Join(opts.Root, "etc/containers/policy.json"), c.policy)
			}
			outage.Store(c.outage)
			img, err := open(t, host+"/os:"+c.tag, opts)
			if err == nil {
				err = img.CheckPolicy(t.Context())
			}
			if errdefs.KindOf(err) != c.want || strings.Contains(log.String(), "no signature policy") != (c.policy == "") {
				t.Errorf("exit %d, want %d: %v\n%s", errdefs.KindOf(err), c.want, err, &log)
			}
			if left, _ := os.ReadDir(opts.TempDir); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}
