package e2e_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containers/image/v5/signature/sigstore"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// keyPair returns the files of a key with no passphrase, which loads quickly.
func keyPair(t *testing.T) (private, public string) {
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	file := func(kind string, der []byte) string {
		return rig.File(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	privateDER, err := x509.MarshalPKCS8PrivateKey(privateKey)
	testkit.Must(t, err)
	publicDER, err := x509.MarshalPKIXPublicKey(publicKey)
	testkit.Must(t, err)
	return file("PRIVATE KEY", privateDER), file("PUBLIC KEY", publicDER)
}

func signatures(t *testing.T, image rig.Image) []v1.Descriptor {
	image.Digest = strings.Replace(image.Digest, ":", "-", 1) + ".sig"
	return rig.Manifest(t, image).Layers
}

func TestAHostPullsNoLayerOfAnImageThatItsPolicyRefuses(t *testing.T) {
	t.Parallel()
	pipeline, spoiler := spoiledPipeline(t)
	key, public := keyPair(t)
	otherKey, _ := keyPair(t)
	// The policy and its key come with the image, as on a real host.
	trust := rig.FileConfig("10-trust", "/etc/containers/policy.json", rig.SignedPolicy(public, ""))
	host := rig.Installed(t, pipeline.Build(trust))
	configs := rig.Folder(t, trust, rig.FileConfig("50-a", "/etc/a", "a"))

	image := rig.Built(t, pipeline.Try(configs))
	host.Pull("apply", image).Want(t, 5, "--sign-key")
	rig.Built(t, pipeline.Try("--sign-key", otherKey, configs))
	host.Pull("apply", image, "--force").Want(t, 5, "a key that the policy names", "bundle format")
	if count := spoiler.Downloads(image.Layers[1].Digest); count != 0 {
		t.Errorf("a refused image's layer was asked for %d times", count)
	}
	for range 2 {
		if signed := rig.Built(t, pipeline.Try("--sign-key", key, configs)); signed.Digest != image.Digest {
			t.Errorf("signing changed the digest")
		}
	}
	if count := len(signatures(t, image)); count != 2 {
		t.Errorf("%d signatures, want one of each key", count)
	}
	host.Pull("apply", rig.Image{Image: pipeline.To}, "--dry-run").Want(t, 0)
	host.Update(image)
	host.Root.WantFile("/etc/a", "a")
}

func TestTheTagStaysIfTheSignatureCannotBeStored(t *testing.T) {
	t.Parallel()
	var refused atomic.Value
	refused.Store("")
	registry := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == refused.Load() && strings.HasSuffix(r.URL.Path, ".sig") {
				http.Error(w, "not here", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	key, public := keyPair(t)
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), registry+"/node:latest").Light()
	pipeline.Flags = append(pipeline.Flags, "--sign-key", key)
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "one")))
	out := rig.TreeAt(t, t.TempDir())
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		refused.Store(method)
		pipeline.Try("--machineconfig-out", out.Path("pin.yaml"), rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "two"))).Want(t, 1, "the tag has not moved")
		out.WantAbsent("pin.yaml")
		refused.Store("")
		host.Pull("apply", rig.Image{Image: pipeline.To}, "--policy", rig.File(t, rig.SignedPolicy(public, ""))).Want(t, 0, "nothing to do")
	}
}

// Harbor has a code of its own for a manifest that it lacks.
func TestASignedPushAndACacheMissOnHarbor(t *testing.T) {
	t.Parallel()
	registry := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
				probe := httptest.NewRecorder()
				if next.ServeHTTP(probe, r); probe.Code == http.StatusNotFound {
					http.Error(w, `{"errors":[{"code":"NOT_FOUND","message":"artifact library/node:1 not found"}]}`, http.StatusNotFound)
					return
				}
			}
			next.ServeHTTP(w, r)
		})
	})
	key, _ := keyPair(t)
	image := rig.Built(t, rig.PipelineOn(t, rig.SmallBase(t), registry+"/node:latest").Light().Try(
		"--sign-key", key, "--cache-dir", t.TempDir(), "--cache-repo", registry+"/cache", rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))))
	if len(signatures(t, image)) != 1 || strings.Contains(image.Log, "not found") {
		t.Errorf("the build says:\n%s", image.Log)
	}
}

func TestASignedImageTravelsOnAStick(t *testing.T) {
	t.Parallel()
	const name = "registry.example.com/os/worker"
	key, public := keyPair(t)
	policy := rig.File(t, rig.SignedPolicy(public, rig.ExactRepository(name)))
	stick := "dir:" + t.TempDir()
	for _, pipeline := range []*rig.Pipeline{rig.PipelineOn(t, rig.SmallBase(t), stick).Light(), multiPipeline(t, stick)} {
		configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
		host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "former")))
		unsigned := rig.Built(t, pipeline.Try(configs))
		host.Run("apply", stick, "--policy", policy).Want(t, 5)

		rig.Built(t, pipeline.Try("--sign-key", key, "--sign-identity", name+"-test:1", configs))
		host.Run("apply", stick, "--policy", policy).Want(t, 5, "identity")
		rig.Built(t, pipeline.Try("--sign-key", key, "--sign-identity", name+":1", configs))
		host.Run("apply", stick, "--policy", rig.File(t, rig.SignedPolicy(public, ""))).Want(t, 5, "exactRepository")
		host.Run("apply", stick, "--policy", policy, "--expect-digest", unsigned.Layers[0].Digest).Want(t, 2, "--expect-digest")
		host.Run("apply", stick, "--policy", policy, "--expect-digest", unsigned.Digest).Want(t, 0)
		host.Boot()
		host.Root.WantFile("/etc/a", "a")
	}
}

func TestSigningFlags(t *testing.T) {
	t.Parallel()
	out := rig.TreeAt(t, t.TempDir())
	pipeline := rig.PipelineOn(t, rig.SmallBase(t), "dir:"+out.Path("image")).Light()
	configs := rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	key, public := keyPair(t)
	locked, err := sigstore.GenerateKeyPair([]byte("sesame"))
	testkit.Must(t, err)
	for phrase, flags := range map[string][]string{
		"it is empty":             {"--sign-key", ""},
		"no such file":            {"--sign-key", out.Path("absent")},
		"PUBLIC KEY":              {"--sign-key", public},
		"this is the key itself":  {"--sign-key=" + string(locked.PrivateKey)},
		"UNSET_KEY is empty":      {"--sign-key", "env://UNSET_KEY"},
		"COSIGN_PASSWORD":         {"--sign-key", rig.File(t, string(locked.PrivateKey)), "--sign-passphrase-file", rig.File(t, "wrong")},
		"give --sign-key":         {"--sign-identity", "registry.example.com/os:1"},
		"give --sign-identity":    {"--sign-key", key},
		"cannot hold a signature": {"--sign-key", key, "--to", "oci:" + out.Path("image")},
	} {
		pipeline.Try(append(flags, configs)...).Want(t, 2, phrase)
		out.WantAbsent("image")
	}
	build := exec.Command(rig.Builder(t), pipeline.Args("--sign-key", "env://KEY", "--sign-identity", "registry.example.com/os:1", configs)...)
	build.Env = append(build.Environ(), "KEY="+string(locked.PrivateKey), "COSIGN_PASSWORD=sesame")
	image := rig.Built(t, testkit.RunCommand(t, build))
	policy := rig.SignedPolicy(rig.File(t, string(locked.PublicKey)), rig.ExactRepository("registry.example.com/os"))
	rig.NewHost(t).Pull("install", image, "--dry-run", "--policy", rig.File(t, policy)).Want(t, 0)
}

func TestABuildWarnsOfAKeyThatItsOwnPolicyRefuses(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	trusted, public := keyPair(t)
	other, _ := keyPair(t)
	pem, err := os.ReadFile(public)
	testkit.Must(t, err)
	repository := strings.TrimSuffix(pipeline.To, ":latest")
	for _, c := range []struct {
		scope, keys, signer string
		code                int
	}{
		{repository, `"keyPath": "/etc/pki/a.pub"`, trusted, 0},
		{repository, `"keyPath": "/etc/pki/a.pub"`, other, 2},
		{repository, `"keyData": "` + base64.StdEncoding.EncodeToString(pem) + `"`, other, 2},
		// The host may get this key by other means.
		{repository, `"keyPaths": ["/etc/pki/a.pub", "/var/b.pub"]`, other, 0},
		{"registry.example.com", `"keyPath": "/etc/pki/a.pub"`, other, 0},
	} {
		policy := `{"default": [{"type": "insecureAcceptAnything"}], "transports": {"docker": {"` + c.scope + `": [{"type": "sigstoreSigned", ` + c.keys + `}]}}}`
		configs := rig.Folder(t, rig.FileConfig("50-trust", "/etc/containers/policy.json", policy, "/etc/pki/a.pub", string(pem)))
		result := pipeline.Try("--strict", "--dry-run", "--sign-key", c.signer, configs).Want(t, c.code)
		if strings.Contains(result.Stderr, "/etc/containers/policy.json does not trust") != (c.code != 0) {
			t.Errorf("with %s:\n%s", policy, result.Stderr)
		}
	}
}
