package e2e_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// proxiedName never resolves, so only the test's proxy leads to it. Go passes no loopback address to a proxy.
const proxiedName = "registry.invalid"

// site is a CI runner and a host, whose registry settings start empty.
type site struct {
	t        *testing.T
	pipeline *rig.Pipeline
	home     rig.Tree
	host     *rig.Host
	env      []string
}

func newSite(t *testing.T, to string) *site {
	s := &site{t: t, pipeline: rig.PipelineOn(t, rig.SmallBase(t), to).Light(), home: rig.TreeAt(t, t.TempDir()), host: rig.NewHost(t)}
	s.env = []string{"HOME=" + s.home.Dir, "XDG_RUNTIME_DIR=" + s.home.Path("run"), "PATH=" + s.home.Path("bin")}
	return s
}

func (s *site) run(program string, args ...string) testkit.Result {
	s.t.Helper()
	cmd := exec.Command(program, args...)
	// In a user namespace, this tells containers/image that the machine's own folders are closed.
	cmd.Env = append([]string{"_CONTAINERS_ROOTLESS_UID=" + os.Getenv("_CONTAINERS_ROOTLESS_UID")}, s.env...)
	return testkit.RunCommand(s.t, cmd)
}

func (s *site) build(flags ...string) testkit.Result {
	s.t.Helper()
	flags = append(rig.Override([]string{"--tls-verify"}, flags), rig.Folder(s.t, rig.FileConfig("50-a", "/etc/a", "a")))
	return s.run(rig.Builder(s.t), s.pipeline.Args(flags...)...)
}

func (s *site) install(ref string, flags ...string) testkit.Result {
	s.t.Helper()
	return s.run(rig.Applier(s.t), append([]string{"--sysroot", s.host.Sysroot, "install", ref}, flags...)...)
}

// certificate returns one that signs itself, and serves a registry, a client and as their CA.
func certificate(t *testing.T) (cert, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: []string{proxiedName}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	testkit.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func tlsRegistry(t *testing.T, cert, key string, clients tls.ClientAuthType) string {
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	testkit.Must(t, err)
	server := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: testkit.Registry(t)}))
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: clients}, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// tokenLogin asks for a bearer token, which it gives for the login ci:sesame.
func tokenLogin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/token" && user == "ci" && password == "sesame":
			fmt.Fprint(w, `{"token": "granted"}`)
		case r.Header.Get("Authorization") == "Bearer granted":
			next.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, r.Host))
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}

func TestLogins(t *testing.T) {
	t.Parallel()
	const plain = "--tls-verify=false"
	for _, c := range []struct{ runner, host string }{
		{"run/containers/auth.json", "etc/containers/auth.json"},
		{".config/containers/auth.json", "etc/hostlayer/auth.json"},
		{".docker/config.json", "etc/ostree/auth.json"},
		{runner: "--authfile"}, {runner: "REGISTRY_AUTH_FILE"}, {runner: "credHelpers"}, {runner: "credsStore"},
	} {
		t.Run(c.runner, func(t *testing.T) {
			registry := testkit.Registry(t, tokenLogin)
			s := newSite(t, registry+"/node:latest")
			s.build(plain).Want(t, 1, "log in to the registry")
			s.install(s.pipeline.To, plain).Want(t, 1, "log in to the registry")

			login := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry, base64.StdEncoding.EncodeToString([]byte("ci:sesame")))
			flags := []string{plain}
			switch c.runner {
			case "--authfile":
				flags = append(flags, c.runner, rig.File(t, login))
			case "REGISTRY_AUTH_FILE":
				s.env = append(s.env, c.runner+"="+rig.File(t, login))
			case "credHelpers", "credsStore":
				s.home.Write("bin/docker-credential-test", "#!/bin/sh\nread -r _\necho '{\"Username\": \"ci\", \"Secret\": \"sesame\"}'\n")
				testkit.Must(t, os.Chmod(s.home.Path("bin/docker-credential-test"), 0o755))
				forms := map[string]string{"credHelpers": `{"credHelpers": {%q: "test"}}`, "credsStore": `{"credsStore": "test", "auths": {%q: {}}}`}
				s.home.Write(".docker/config.json", fmt.Sprintf(forms[c.runner], registry))
			default:
				s.home.Write(c.runner, login)
			}
			s.build(flags...).Want(t, 0)
			if c.host != "" {
				testkit.Must(t, os.Remove(s.home.Path(c.runner)))
				s.host.Disk().Write(c.host, login)
			}
			s.install(s.pipeline.To, flags...).Want(t, 0)
		})
	}
}

func TestAStaleLoginIsNamed(t *testing.T) {
	t.Parallel()
	const plain = "--tls-verify=false"
	registry := testkit.Registry(t, tokenLogin)
	s := newSite(t, registry+"/node:latest")
	login := func(server string) string {
		return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, server, base64.StdEncoding.EncodeToString([]byte("ci:expired")))
	}
	s.home.Write("run/containers/auth.json", login("other.example.com"))
	s.build(plain).Want(t, 1, "log in to the registry")
	// Each of these comes before the last.
	for _, file := range []string{".docker/config.json", ".config/containers/auth.json", "run/containers/auth.json"} {
		s.home.Write(file, login(registry))
		s.build(plain).Want(t, 1, "refuses the login in "+s.home.Path(file), "log in again")
	}
	given := rig.File(t, login(registry))
	s.run(rig.Builder(t), "inspect", plain, "--authfile", given, s.pipeline.To).Want(t, 1, "refuses the login in "+given)
	s.host.Disk().Write("etc/containers/auth.json", login(registry))
	s.install(s.pipeline.To, plain).Want(t, 1, "refuses the login in "+s.host.Disk().Path("etc/containers/auth.json"))
}

func TestCertificates(t *testing.T) {
	t.Parallel()
	cert, key := certificate(t)
	registry := tlsRegistry(t, cert, key, tls.RequireAnyClientCert)
	s := newSite(t, registry+"/node:latest")
	s.build().Want(t, 1, "--cert-dir")
	s.install(s.pipeline.To).Want(t, 1, "--cert-dir")

	write := func(tree rig.Tree, dir string) string {
		for name, text := range map[string]string{"ca.crt": cert, "client.cert": cert, "client.key": key} {
			tree.Write(dir+"/"+name, text)
		}
		return tree.Path(dir)
	}
	given := write(s.home, "given")
	s.build("--cert-dir", given).Want(t, 0)
	s.install(s.pipeline.To, "--cert-dir", given, "--dry-run").Want(t, 0)
	write(s.host.Disk(), "etc/containers/certs.d/"+registry)
	s.install(s.pipeline.To).Want(t, 0)
	write(s.home, ".config/containers/certs.d/"+registry)
	s.build().Want(t, 0)
}

func TestProxy(t *testing.T) {
	t.Parallel()
	cert, key := certificate(t)
	registry := tlsRegistry(t, cert, key, tls.NoClientCert)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != proxiedName+":443" || r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ci:sesame")) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far, err := net.Dial("tcp", registry)
		if err != nil {
			t.Error(err)
			return
		}
		defer far.Close() //nolint:errcheck // the client reports any loss
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
		_, _ = io.Copy(far, near)
	}))
	defer proxy.Close()
	s := newSite(t, proxiedName+"/node:latest")
	s.env = append(s.env, "SSL_CERT_FILE="+rig.File(t, cert), "HTTPS_PROXY="+proxy.URL)
	s.build().Want(t, 1, "HTTPS_PROXY")
	s.env = append(s.env, "HTTPS_PROXY=http://ci:sesame@"+proxy.Listener.Addr().String())
	s.install(rig.Built(t, s.build()).Image).Want(t, 0)
}

func TestMirrors(t *testing.T) {
	t.Parallel()
	var reads atomic.Int32
	origin := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/v2/os/") {
				reads.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	mirror := testkit.Registry(t)
	settings := fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n[[registry.mirror]]\nlocation = %q\ninsecure = true\n", origin, mirror+"/copy")
	key, public := keyPair(t)
	otherKey, _ := keyPair(t)
	name := origin + "/os/node:latest"
	s := newSite(t, mirror+"/copy/os/node:latest")
	image := rig.Built(t, s.build("--tls-verify=false", "--sign-key", key, "--sign-identity", name))

	s.host.Disk().Write("etc/containers/registries.conf", settings)
	s.install(name, "--policy", rig.File(t, rig.SignedPolicy(public, ""))).Want(t, 0, image.Digest)
	s.home.Write(".config/containers/registries.conf", settings)
	s.build("--base", name, "--to", "oci:"+t.TempDir()).Want(t, 0, image.Digest)
	testkit.Must(t, os.Remove(s.home.Path(".config/containers/registries.conf")))
	s.env = append(s.env, "CONTAINERS_REGISTRIES_CONF="+rig.File(t, settings))
	s.build("--base", name, "--dry-run").Want(t, 0, image.Digest)
	if reads.Load() != 0 {
		t.Errorf("the origin was read %d times, though the mirror has the image", reads.Load())
	}

	// A push goes to the origin, and takes nothing that the mirror has for granted.
	rig.Built(t, s.build("--to", name, "--sign-key", otherKey))
	if pushed := rig.Built(t, s.build("--to", name, "--sign-key", key)); len(signatures(t, pushed)) != 2 {
		t.Errorf("the origin has the signatures %v, want one of each key", signatures(t, pushed))
	}
	rig.NewHost(t).Pull("install", rig.Image{Image: name}).Want(t, 0, image.Digest)
}

func TestProvenance(t *testing.T) {
	t.Parallel()
	s := newSite(t, testkit.Registry(t)+"/node:latest")
	s.env = append(s.env, "SOURCE_DATE_EPOCH=1700000000")
	image := rig.Built(t, s.build("--tls-verify=false", "--base-name", "registry.example.com/base:13", "--source", "https://example.com/os.git", "--revision", "abc123"))
	_, baseDigest, _ := strings.Cut(image.Base, "@")
	annotations := rig.Manifest(t, image).Annotations
	for key, want := range map[string]string{
		v1.AnnotationBaseImageName: "registry.example.com/base:13", v1.AnnotationBaseImageDigest: baseDigest,
		v1.AnnotationSource: "https://example.com/os.git", v1.AnnotationRevision: "abc123", v1.AnnotationCreated: "2023-11-14T22:13:20Z",
	} {
		if annotations[key] != want {
			t.Errorf("%s is %q, want %q", key, annotations[key], want)
		}
	}
}
