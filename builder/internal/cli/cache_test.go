package cli

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// runners builds with --cache-repo, on a base in the same registry.
type runners struct {
	t               *testing.T
	host, baseLayer string
	digest          string

	mu   sync.Mutex
	seen []string
	// spoil answers in the registry's place if it returns true.
	spoil func(w http.ResponseWriter, r *http.Request, registry http.Handler) bool
}

func newRunners(t *testing.T) *runners {
	rs := &runners{t: t}
	rs.host = testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			rs.mu.Lock()
			rs.seen = append(rs.seen, r.Method+" "+r.URL.Path)
			spoil := rs.spoil
			rs.mu.Unlock()
			if spoil == nil || !spoil(w, r, next) {
				next.ServeHTTP(w, r)
			}
		})
	})
	runBuild(t, machineConfig(""), newBase(t), rs.host+"/base:1", "--tls-verify=false").Want(t, 0)
	ref, err := registry.Parse(rs.host + "/base:1")
	testkit.Must(t, err)
	base, err := registry.Open(t.Context(), ref, registry.Options{Insecure: true})
	testkit.Must(t, err)
	rs.baseLayer = base.Manifest.Layers[0].Digest.String()
	testkit.Must(t, base.Close())
	plain := runBuild(t, machineConfig(motd), rs.host+"/base:1", rs.host+"/os:1", "--tls-verify=false").Want(t, 0)
	rs.digest = decode[build.Result](t, plain).Digest.String()
	return rs
}

func (rs *runners) spoilWith(spoil func(http.ResponseWriter, *http.Request, http.Handler) bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.spoil = spoil
}

// build wants the digest of a build that had no cache. The disk cache is empty unless flags name one.
func (rs *runners) build(readsBase, publishes bool, flags ...string) testkit.Result {
	rs.t.Helper()
	rs.mu.Lock()
	rs.seen = nil
	rs.mu.Unlock()
	flags = append(flags, "--tls-verify=false", "--cache-repo", rs.host+"/cache")
	result := runBuild(rs.t, machineConfig(motd), rs.host+"/base:1", rs.host+"/os:1", flags...).Want(rs.t, 0, rs.digest)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	read := slices.Contains(rs.seen, "GET /v2/base/blobs/"+rs.baseLayer)
	published := slices.Contains(rs.seen, "PUT /v2/cache/manifests/index-v1-"+strings.Replace(rs.baseLayer, ":", "-", 1))
	if read != readsBase || published != publishes {
		rs.t.Errorf("read the base: %v, published: %v; want %v and %v\n%s", read, published, readsBase, publishes, result.Stderr)
	}
	return result
}

func TestAFreshRunnerReadsNoBaseLayer(t *testing.T) {
	rs := newRunners(t)
	rs.build(true, false, "--dry-run")
	rs.build(true, true)
	if result := rs.build(false, false); strings.Contains(result.Stderr, "warning") {
		t.Error(result.Stderr)
	}
}

func TestAWarmRunnerPublishesWhatTheRepositoryLacks(t *testing.T) {
	rs, disk := newRunners(t), t.TempDir()
	runBuild(t, machineConfig(motd), rs.host+"/base:1", rs.host+"/os:1", "--tls-verify=false", "--cache-dir", disk).Want(t, 0)
	rs.build(false, true, "--cache-dir", disk)
	rs.build(false, false, "--cache-dir", disk)
	rs.build(false, false)
}

func TestADamagedPublishedEntryIsIgnored(t *testing.T) {
	for name, spoil := range map[string]func(http.ResponseWriter, *http.Request, http.Handler) bool{
		"wrong bytes": func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
			if r.Method != http.MethodGet || !strings.HasPrefix(r.URL.Path, "/v2/cache/blobs/") {
				return false
			}
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			answer.Body.Bytes()[answer.Body.Len()/2]++
			_, _ = answer.Body.WriteTo(w)
			return true
		},
		"another image": func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/v2/cache/manifests/") {
				r.URL.Path = "/v2/base/manifests/1"
			}
			return false
		},
	} {
		t.Run(name, func(t *testing.T) {
			rs := newRunners(t)
			rs.build(true, true)
			rs.spoilWith(spoil)
			rs.build(true, true).Want(t, 0, "published index", "the layer is read")
		})
	}
}

func TestACacheRepoThatRefusesIsAWarning(t *testing.T) {
	rs := newRunners(t)
	rs.spoilWith(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		refused := strings.HasPrefix(r.URL.Path, "/v2/cache/")
		if refused {
			w.WriteHeader(http.StatusForbidden)
		}
		return refused
	})
	rs.build(true, false).Want(t, 0, "warning: cannot publish to --cache-repo")
}

func TestCacheRepoNames(t *testing.T) {
	base, to, host := newBase(t), "oci:"+t.TempDir(), testkit.Registry(t)
	for _, name := range []string{host + "/cache:latest", host + "/Cache", "oci:" + t.TempDir()} {
		runBuild(t, machineConfig(motd), base, to, "--cache-repo", name).Want(t, 2, "--cache-repo", "no tag")
	}
	runBuild(t, machineConfig(motd), base, to, "--cache-repo", host+"/cache", "--offline").Want(t, 2, "--offline")
}

func TestCacheLimit(t *testing.T) {
	base, to, disk := newBase(t), "oci:"+t.TempDir(), t.TempDir()
	runBuild(t, machineConfig(motd), base, to, "--cache-dir", disk).Want(t, 0)
	testkit.Must(t, os.Mkdir(disk+"/applier", 0o700))
	testkit.Must(t, os.WriteFile(disk+"/applier/v1-sha256-aa.tar.gz", make([]byte, 2<<20), 0o600))
	for _, step := range []struct {
		limit   string
		entries int
	}{{"3M", 2}, {"1M", 1}, {"0", 0}} {
		runBuild(t, machineConfig(motd), base, to, "--cache-dir", disk, "--cache-limit", step.limit).Want(t, 0)
		if left, _ := filepath.Glob(disk + "/*/*"); len(left) != step.entries {
			t.Errorf("with a limit of %s the cache holds %q", step.limit, left)
		}
	}
}

func TestAnUnwritableCacheIsAWarning(t *testing.T) {
	disk := t.TempDir()
	testkit.Must(t, os.WriteFile(disk+"/index", nil, 0o600))
	runBuild(t, machineConfig(motd), newBase(t), "oci:"+t.TempDir(), "--cache-dir", disk).Want(t, 0, "warning: cannot write the cache")
}

func TestTheBaseIsOpenedOnceUnlessThatFails(t *testing.T) {
	const manifest = "GET /v2/base/manifests/1"
	rs := newRunners(t)
	for failures := range 2 {
		var asked atomic.Int32
		rs.spoilWith(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			fails := r.Method+" "+r.URL.Path == manifest && int(asked.Add(1)) <= failures
			if fails {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return fails
		})
		rs.build(true, false, "--dry-run")
		if got := int(asked.Load()); got != failures+1 {
			t.Errorf("with %d failures the manifest was asked for %d times", failures, got)
		}
	}
	// A --base that osImageURL overrides need not exist.
	pinned := machineConfig(motd + "  osImageURL: " + rs.host + "/base:1\n")
	runBuild(t, pinned, rs.host+"/absent:1", rs.host+"/os:1", "--tls-verify=false").Want(t, 0, "OSImageURLOverridden")
}
