package registry_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// server is a registry whose answers a test can spoil after it has filled it.
type server struct {
	repo
	reads atomic.Int32
	wrap  atomic.Pointer[http.Handler]
	next  http.Handler
}

func newServer(t *testing.T) *server {
	s := &server{}
	s.repo = repo{t, testkit.Registry(t, func(next http.Handler) http.Handler {
		s.next = next
		s.wrap.Store(&next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				s.reads.Add(1)
			}
			(*s.wrap.Load()).ServeHTTP(w, r)
		})
	})}
	return s
}

func (s *server) spoil(part string, f fault) {
	var left atomic.Int32
	left.Store(1000)
	s.wrap.Store(new(spoil(part, &left, f)(*s.wrap.Load())))
}

// mirrored is a registry and its mirror, each with the image os:1 and its signature.
type mirrored struct {
	origin, mirror *server
	opts           registry.Options
	image, layer   digest.Digest
	tar            []byte
	// ofOrigin and ofMirror are more lines for registries.conf.
	ofOrigin, ofMirror string
	// behind moves the mirror's tag to another image, which is not signed.
	behind func() digest.Digest
	key    *ecdsa.PrivateKey
}

func newMirrored(t *testing.T) *mirrored {
	layer, tar := sample(t)
	key, policy := signer(t)
	m := &mirrored{origin: newServer(t), mirror: newServer(t), opts: options(t), layer: layer.Digest, tar: tar, key: key}
	for _, s := range []*server{m.origin, m.mirror} {
		m.image = s.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID).Digest
		s.signAs(m.origin.host, key, m.image)
	}
	m.behind = func() digest.Digest { return m.mirror.image("1", "arm64", ociGzip, layer.Blob, layer.DiffID).Digest }
	m.opts.Insecure = false
	writeFile(t, filepath.Join(m.opts.Root, registry.PolicyFile), policy)
	return m
}

func (m *mirrored) pull(t *testing.T) (*registry.Image, error) {
	writeFile(t, filepath.Join(m.opts.Root, registry.RegistriesFile), fmt.Sprintf(
		"[[registry]]\nlocation = %q\ninsecure = true\n%s\n[[registry.mirror]]\nlocation = %q\ninsecure = true\n%s\n", m.origin.host, m.ofOrigin, m.mirror.host, m.ofMirror))
	img, err := open(t, m.origin.host+"/os:1", m.opts)
	if err == nil {
		err = img.CheckPolicy(t.Context())
	}
	if err != nil {
		return nil, err
	}
	var tar []byte
	err = img.ReadLayer(t.Context(), 0, func(r io.Reader) (err error) {
		tar, err = io.ReadAll(r)
		return err
	})
	if err == nil && !bytes.Equal(tar, m.tar) {
		t.Error("the layer has other bytes")
	}
	return img, err
}

var (
	missing = status(http.StatusNotFound)
	down    = status(http.StatusBadGateway)
)

func TestAPullTakesWhatAnySourceHas(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*mirrored)
		// answers is whose manifest is taken, and unasked who gets no request.
		answers, unasked string
	}{
		"a whole mirror":                 {func(*mirrored) {}, "mirror", "origin"},
		"the mirror lacks the tag":       {func(m *mirrored) { m.mirror.spoil("/manifests/", missing) }, "origin", ""},
		"the mirror lacks the config":    {func(m *mirrored) { m.mirror.spoil("/blobs/", missing) }, "origin", ""},
		"the mirror lacks the layer":     {func(m *mirrored) { m.mirror.spoil(m.layer.String(), missing) }, "mirror", ""},
		"the mirror's layer is spoilt":   {func(m *mirrored) { m.mirror.spoil(m.layer.String(), faults["flipped bit"]) }, "mirror", ""},
		"the mirror lacks the signature": {func(m *mirrored) { m.mirror.spoil(".sig", missing) }, "mirror", ""},
		"the mirror has an old signature": {func(m *mirrored) {
			retired, _ := signer(m.mirror.t)
			m.mirror.signAs(m.origin.host, retired, m.image)
		}, "mirror", ""},
		"the mirror has an unsigned older image": {func(m *mirrored) { m.behind() }, "origin", ""},
		"the mirror wants a login":               {func(m *mirrored) { m.mirror.spoil("/os/", status(http.StatusUnauthorized)) }, "origin", ""},
		"the mirror stalls": {func(m *mirrored) {
			m.opts.Stall = time.Second
			m.mirror.spoil("/manifests/", faults["stall"])
		}, "origin", ""},
		"the registry has lost the tag": {func(m *mirrored) {
			m.mirror.spoil(m.layer.String(), missing)
			m.origin.spoil("/manifests/1", missing)
		}, "mirror", ""},
		"a mirror for digests has the layer": {func(m *mirrored) {
			m.ofMirror = `pull-from-mirror = "digest-only"`
			m.behind()
			m.origin.spoil(m.layer.String(), down)
		}, "origin", ""},
		"the registry is blocked": {func(m *mirrored) { m.ofOrigin = "blocked = true" }, "mirror", "origin"},
		"no mirrors":              {func(m *mirrored) { m.opts.NoMirrors = true }, "origin", "mirror"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMirrored(t)
			c.arrange(m)
			img, err := m.pull(t)
			testkit.Must(t, err)
			if want := map[string]string{"mirror": m.mirror.host}[c.answers]; img.Mirror != want || img.Digest != m.image {
				t.Errorf("%s from %q, want %s from %q", img.Digest, img.Mirror, m.image, want)
			}
			if s := map[string]*server{"mirror": m.mirror, "origin": m.origin}[c.unasked]; s != nil && s.reads.Load() > 0 {
				t.Errorf("the %s got %d requests", c.unasked, s.reads.Load())
			}
		})
	}
}

func TestAFailureNamesEachSource(t *testing.T) {
	for name, c := range map[string]struct {
		arrange  func(*mirrored)
		kind     errdefs.Kind
		says     string
		unsigned bool
	}{
		"no image":                      {func(m *mirrored) { m.mirror.spoil("/v2/", down); m.origin.spoil("/manifests/", missing) }, errdefs.BadInput, "there is no image", false},
		"no registry":                   {func(m *mirrored) { m.mirror.spoil("/manifests/", missing); m.origin.spoil("/v2/", down) }, errdefs.Failure, "try again later", false},
		"no layer":                      {func(m *mirrored) { m.mirror.spoil(m.layer.String(), missing); m.origin.spoil("/v2/", down) }, errdefs.Failure, "try again later", false},
		"no signature":                  {func(m *mirrored) { m.mirror.spoil(".sig", missing); m.origin.spoil(".sig", missing) }, errdefs.Refused, "no signature exists", true},
		"no signature, and no registry": {func(m *mirrored) { m.mirror.spoil(".sig", missing); m.origin.spoil("/v2/", down) }, errdefs.Refused, "502", false},
		"no signature, and a blocked registry": {func(m *mirrored) {
			m.ofOrigin = "blocked = true"
			m.mirror.spoil(".sig", missing)
		}, errdefs.Refused, "is blocked in", true},
		"another platform, and no mirror": {func(m *mirrored) {
			m.opts.Platform = "linux/s390x"
			m.mirror.spoil("/v2/", down)
		}, errdefs.BadInput, "not for linux/s390x", false},
		"signed for the mirror's name": {func(m *mirrored) {
			m.mirror.sign(m.key, m.image)
			m.origin.spoil(".sig", missing)
		}, errdefs.Refused, "another repository", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMirrored(t)
			c.arrange(m)
			_, err := m.pull(t)
			if errdefs.KindOf(err) != c.kind || errors.Is(err, registry.ErrUnsigned) != c.unsigned {
				t.Fatalf("kind %d, want %d: %v", errdefs.KindOf(err), c.kind, err)
			}
			for _, want := range []string{c.says, "the mirror " + m.mirror.host, "the registry " + m.origin.host} {
				if !strings.Contains(err.Error(), want) {
					t.Errorf("no %q in: %v", want, err)
				}
			}
		})
	}
}

func TestTheRegistryItself(t *testing.T) {
	m := newMirrored(t)
	m.opts.NoMirrors, m.ofOrigin = true, "blocked = true"
	if _, err := m.pull(t); !errors.Is(err, registry.ErrBlocked) || m.origin.reads.Load()+m.mirror.reads.Load() > 0 {
		t.Errorf("a blocked registry: %v", err)
	}

	// The mirror's server stands for the location that the name is rewritten to.
	m = newMirrored(t)
	m.opts.NoMirrors = true
	writeFile(t, filepath.Join(m.opts.Root, registry.RegistriesFile), fmt.Sprintf("[[registry]]\nprefix = %q\nlocation = %q\ninsecure = true\n", m.origin.host, m.mirror.host))
	img, err := open(t, m.origin.host+"/os:1", m.opts)
	testkit.Must(t, err)
	if err := img.CheckPolicy(t.Context()); err != nil || img.Mirror != "" || m.origin.reads.Load() > 0 {
		t.Errorf("a rewritten name: mirror %q, %v", img.Mirror, err)
	}
}

func TestWithoutMirrorsATagCostsOneManifest(t *testing.T) {
	m := newMirrored(t)
	m.opts.Insecure = true
	_, err := open(t, m.origin.host+"/os:1", m.opts)
	if testkit.Must(t, err); m.origin.reads.Load() != 3 {
		t.Errorf("%d requests, want a ping, the manifest and the config", m.origin.reads.Load())
	}
}

func TestSignatureSettingsForOtherScopesDoNotCount(t *testing.T) {
	for _, settings := range []string{
		"docker:\n  HOST/os:1-rc:\n    use-sigstore-attachments: false\n",
		"# HOST/os:1 is signed\n",
		"docker:\n  HOST/os:1:\n    lookaside: file:///nonexistent\n",
		"docker:\n  HOST/os:\n    lookaside: file:///nonexistent\n",
	} {
		m := newMirrored(t)
		m.opts.NoMirrors = true
		writeFile(t, filepath.Join(m.opts.Root, registry.SignaturesDir, "own.yaml"), strings.ReplaceAll(settings, "HOST", m.origin.host))
		if _, err := m.pull(t); err != nil {
			t.Errorf("with %q: %v", settings, err)
		}
	}
}

// To a machine whose clock is slow, tokens seem to be issued in the future, and to last.
func TestAnExpiredTokenIsRenewed(t *testing.T) {
	m := newMirrored(t)
	var current atomic.Int32
	m.origin.wrap.Store(new(http.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := fmt.Sprint("t", current.Load()); {
		case r.URL.Path == "/token":
			_, _ = fmt.Fprintf(w, `{"token":%q,"expires_in":60,"issued_at":%q}`, token, time.Now().Add(2*time.Minute).Format(time.RFC3339))
		case r.Header.Get("Authorization") != "Bearer "+token:
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)
			http.Error(w, "expired", http.StatusUnauthorized)
		default:
			m.origin.next.ServeHTTP(w, r)
		}
	}))))
	m.opts.Insecure = true
	img, err := open(t, m.origin.host+"/os:1", m.opts)
	testkit.Must(t, err)
	// The tag moves meanwhile.
	other, _ := sample(t)
	guarded := m.origin.wrap.Swap(&m.origin.next)
	m.origin.image("1", "arm64", ociGzip, other.Blob, other.DiffID)
	m.origin.wrap.Store(guarded)

	current.Add(1)
	testkit.Must(t, img.CheckPolicy(t.Context()))
	current.Add(1)
	testkit.Must(t, img.ReadLayer(t.Context(), 0, func(io.Reader) error { return nil }))
}

func TestACertificateOutOfDateNamesTheClock(t *testing.T) {
	for _, start := range []time.Duration{time.Hour, -2 * time.Hour} {
		key, _ := signer(t)
		from := time.Now().Add(start)
		template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: from, NotAfter: from.Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		testkit.Must(t, err)
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
		server.StartTLS()
		t.Cleanup(server.Close)
		opts := options(t)
		opts.Insecure, opts.CertDir = false, t.TempDir()
		writeFile(t, filepath.Join(opts.CertDir, "ca.crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		_, err = open(t, server.Listener.Addr().String()+"/os:1", opts)
		if !strings.Contains(fmt.Sprint(err), "clock") || errors.Is(err, registry.ErrCertificate) {
			t.Errorf("valid from %s: %v", from, err)
		}
	}
}
