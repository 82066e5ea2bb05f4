package e2e_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

type deltaPlan struct {
	Plan struct{ Download, Saved int64 }
}

// buildRelease builds on that release of the base, with deltas from what the tag named before.
func buildRelease(t *testing.T, p *rig.Pipeline, name string, flags ...string) rig.Image {
	t.Helper()
	base := rig.SmallBase(t, rig.Patchable(name))
	return rig.Built(t, p.Try(rig.Override([]string{rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a")), "--base", base, "--delta-from", p.To}, flags)...))
}

func deltaTag(image rig.Image) string { return strings.Replace(image.Digest, ":", "-", 1) }

func publishedDeltas(t *testing.T, image rig.Image) []delta.Delta {
	t.Helper()
	image.Digest = deltaTag(image) + ".delta"
	return delta.Listed(rig.Manifest(t, image))
}

// editDelta changes the first entry of the list in a folder.
func editDelta(t *testing.T, folder string, edit func(*v1.Descriptor)) {
	t.Helper()
	files := rig.TreeAt(t, folder)
	manifest := rig.Decode[v1.Manifest](t, files.Read("manifest.json"))
	edit(&manifest.Layers[0])
	text, err := json.Marshal(manifest)
	testkit.Must(t, err)
	files.Write("manifest.json", string(text))
}

func storedLibrary(host *rig.Host, release string) string {
	names, _ := filepath.Glob(host.Disk().Path("hostlayer/storage/overlay/*/diff" + rig.LibraryPath(release)))
	return names[0]
}

func wantRelease(t *testing.T, host *rig.Host, name string) {
	t.Helper()
	host.Boot()
	if host.Root.Read(rig.LibraryPath(name)) != string(rig.Library(name)) {
		t.Errorf("the host does not have the library of %s", name)
	}
}

// wantByDelta applies an image whose changed layer holds 600 KB.
func wantByDelta(t *testing.T, host *rig.Host, ref string, flags ...string) deltaPlan {
	t.Helper()
	result := host.Run(append([]string{"apply", "--json", "--tls-verify=false", ref}, flags...)...).Want(t, 0)
	got := rig.Decode[deltaPlan](t, result.Stdout)
	if got.Plan.Download > 10_000 || got.Plan.Saved < 590_000 || strings.Contains(result.Stderr, "warning") {
		t.Errorf("%s took %+v:\n%s", ref, got.Plan, result.Stderr)
	}
	return got
}

func TestNewBaseComesByDelta(t *testing.T) {
	t.Parallel()
	var spoiler rig.Spoiler
	p := rig.PipelineOn(t, "", testkit.Registry(t, spoiler.Wrap)+"/node:latest").Light()
	first := buildRelease(t, p, "1.0", "--strict")
	if !strings.Contains(first.Log, "no delta is made") || strings.Contains(first.Log, "warning") {
		t.Errorf("the first build said:\n%s", first.Log)
	}
	host, late := rig.Installed(t, first), rig.Installed(t, first)
	second := buildRelease(t, p, "1.1")
	if plain := buildRelease(t, p, "1.1", "--to", "oci:"+t.TempDir(), "--delta-from", "oci:"+t.TempDir()); plain.Digest != second.Digest {
		t.Errorf("deltas changed the digest from %s to %s", plain.Digest, second.Digest)
	}
	made := publishedDeltas(t, second)
	for _, from := range []string{p.To, first.Image} {
		if again := publishedDeltas(t, buildRelease(t, p, "1.1", "--delta-from", from)); len(again) != 1 || again[0].Digest != made[0].Digest {
			t.Errorf("a repeated build from %s left %v of %v", from, again, made)
		}
	}

	layer := rig.Manifest(t, second).Layers[1].Digest.String()
	spoiler.Spoil("", 0, nil)
	planned := wantByDelta(t, host, p.To, "--dry-run")
	type download struct{ Download struct{ Bytes, Saved int64 } }
	predicted := rig.Decode[download](t, testkit.Run(t, rig.Builder(t), "diff", "--json", "--tls-verify=false", first.Image, p.To).Want(t, 0).Stdout)
	if got := predicted.Download; got.Bytes != planned.Plan.Download || got.Saved != planned.Plan.Saved {
		t.Errorf("diff predicts %+v, and the host plans %+v", got, planned.Plan)
	}
	if spoiler.Downloads(made[0].Digest.String()) > 0 {
		t.Error("a dry run or diff read the delta")
	}
	// diff has read the base, for its packages.
	spoiler.Spoil("", 0, nil)
	wantByDelta(t, host, p.To, "--download-only")
	host.Pull("apply", second).Want(t, 0)
	wantRelease(t, host, "1.1")
	host.Run("verify", "--deep").Want(t, 0)

	// A host that has missed a release gets the base's delta with a later config.
	rig.Built(t, p.Try(rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "edited")), "--base", second.Image, "--delta-from", p.To))
	late.Run("upgrade", "--tls-verify=false", p.To).Want(t, 0, "deltas save 58")
	wantRelease(t, late, "1.1")
	if count := spoiler.Downloads(layer); count > 0 {
		t.Errorf("the layer was pulled %d times", count)
	}

	// Each former image gets its own, and a host that has neither is told so.
	stranger := rig.Installed(t, buildRelease(t, p, "0.9", "--to", p.To+"-other"))
	third := buildRelease(t, p, "1.2", "--delta-from", p.To, "--delta-from", first.Image)
	if got := publishedDeltas(t, third); len(got) != 2 {
		t.Errorf("two former images gave %v", got)
	}
	host.Pull("apply", third).Want(t, 0, "deltas save 58")
	stranger.Pull("apply", third).Want(t, 0, "warning: no delta for the layer")
	wantRelease(t, stranger, "1.2")
}

func TestDeltasTravelWithTheImage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := rig.PipelineOn(t, "", "oci:"+dir+"/layout:node").Light()
	first := buildRelease(t, p, "1.0")
	second := buildRelease(t, p, "1.1")
	promote := func(from, to string) testkit.Result {
		return testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", from, to).Want(t, 0)
	}
	outer, stick, inner := testkit.Registry(t)+"/node:stable", "dir:"+dir+"/stick", testkit.Registry(t)+"/node:stable"
	promote(p.To, outer)
	promote(outer, stick)
	promote(stick, inner)
	promote(inner, "oci:"+dir+"/copy:node")
	promote(p.To, "oci-archive:"+dir+"/node.tar").Want(t, 0, "cannot hold the image's deltas")

	old := rig.PipelineOn(t, "", "oci:"+t.TempDir()).Light()
	if buildRelease(t, old, "1.0").Digest != first.Digest {
		t.Fatal("the first image cannot be built again")
	}
	host := rig.NewHost(t)
	host.Run("install", old.To).Want(t, 0)
	host.Boot()
	// With no tag, a layout's only image is still found.
	for _, ref := range []string{"oci:" + dir + "/copy", second.Image, outer, stick} {
		wantByDelta(t, host, ref, "--dry-run")
	}
	wantByDelta(t, host, inner)
	wantRelease(t, host, "1.1")

	promote(old.To, stick)
	if _, err := os.Stat(dir + "/stick/" + delta.Folder); !os.IsNotExist(err) {
		t.Errorf("the deltas of the stick's former image remain: %v", err)
	}
}

func TestProjectNamesDeltasAndDiffCountsThem(t *testing.T) {
	t.Parallel()
	p := rig.PipelineOn(t, "", testkit.Registry(t)+"/node:latest")
	buildRelease(t, p, "1.0", "--no-applier")
	project := filepath.Join(t.TempDir(), "hostlayer.yaml")
	testkit.Must(t, os.WriteFile(project, []byte("version: 1\nnoApplier: true\nbase: "+rig.SmallBase(t, rig.Patchable("1.1"))+
		"\npools:\n  worker:\n    paths: "+rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))+"\n    to: "+p.To+"\n    deltaFrom: "+p.To+"\n"), 0o644))
	run := func(args ...string) testkit.Result {
		return testkit.Run(t, rig.Builder(t), append(args, "--project", project, "--tls-verify=false", "--cache-dir", p.CacheDir)...)
	}
	run("diff").Want(t, 0, "deltas save 58")
	run("build", "--delta-from", "not a name").Want(t, 2, "--delta-from")
	if got := publishedDeltas(t, rig.Built(t, run("build", "--json"))); len(got) != 1 {
		t.Errorf("the project's build published %v", got)
	}
}

func TestEachPlatformHasItsDeltas(t *testing.T) {
	t.Parallel()
	p := multiPipeline(t, testkit.Registry(t)+"/node:latest")
	p.Flags = append(p.Flags, "--delta-from", p.To)
	large := func(release string) string {
		return rig.FileConfig("50-large", "/usr/share/large", hex.EncodeToString(rig.Noise(1, 60_000))+release)
	}
	host := rig.Installed(t, p.Build(large("1")))
	p.Build(large("2"))
	ring := testkit.Registry(t) + "/node:stable"
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", p.To, ring).Want(t, 0)
	for _, platform := range p.Build(large("2")).Platforms {
		if got := publishedDeltas(t, rig.Image{Image: strings.TrimSuffix(ring, ":stable"), Digest: platform.Digest}); len(got) != 1 {
			t.Errorf("%s has the deltas %v", platform.Platform, got)
		}
	}
	host.Run("apply", "--tls-verify=false", ring).Want(t, 0, "deltas save")
}

func TestBadDeltaCostsAPlainPull(t *testing.T) {
	t.Parallel()
	written := func(write func(*delta.Writer)) []byte {
		var out bytes.Buffer
		w, err := delta.NewWriter(&out)
		testkit.Must(t, err)
		write(w)
		testkit.Must(t, w.Close())
		return out.Bytes()
	}
	reading := func(name string) []byte {
		return written(func(w *delta.Writer) { w.Open(0, name); w.Copy(0, 4) })
	}
	// A spoiler gets the folder of the deltas, the file of the only one, and the host.
	type spoiler func(t *testing.T, folder, blob string, host *rig.Host)
	replace := func(data []byte) spoiler {
		return func(t *testing.T, folder, _ string, _ *rig.Host) {
			editDelta(t, folder, func(d *v1.Descriptor) { d.Digest, d.Size = digest.FromBytes(data), int64(len(data)) })
			rig.TreeAt(t, folder).Write(digest.FromBytes(data).Encoded(), string(data))
		}
	}
	onHost := func(harm func(name string) error) spoiler {
		return func(t *testing.T, _, _ string, host *rig.Host) {
			testkit.Must(t, harm(storedLibrary(host, "1.0")))
		}
	}
	// With its zeros, a layer is being unpacked by the time that its delta turns out to be bad.
	zeros := tarball.Regular("/usr/lib/a-lot", 0o644, make([]byte, 6<<20))
	base := func(name string) string {
		return rig.SmallBase(t, append(rig.Patchable(name), zeros, tarball.Symlink("/usr/lib/outside", "/etc/passwd"), tarball.Symlink("/usr/lib/up", "../../../../../..")))
	}
	other, err := tarball.Pack(tarball.WithParents([]tarball.File{tarball.Regular("/planted", 0o644, nil), zeros}, nil))
	testkit.Must(t, err)
	inflated, err := gzip.NewReader(bytes.NewReader(other.Blob))
	testkit.Must(t, err)
	otherTar, err := io.ReadAll(inflated)
	testkit.Must(t, err)
	holding := func(name string, size int64) []byte {
		var head bytes.Buffer
		testkit.Must(t, tar.NewWriter(&head).WriteHeader(&tar.Header{Name: name, Size: size}))
		return written(func(w *delta.Writer) { w.Literal(head.Bytes()); w.Literal(make([]byte, size)) })
	}

	p := rig.PipelineOn(t, "", "oci:"+t.TempDir()).Light()
	first, next := buildRelease(t, p, "1.0", "--base", base("1.0")), base("1.1")
	for name, c := range map[string]struct {
		spoil spoiler
		cause string
	}{
		"missing":        {func(t *testing.T, _, blob string, _ *rig.Host) { testkit.Must(t, os.Remove(blob)) }, "no such file"},
		"cut short":      {func(t *testing.T, _, blob string, _ *rig.Host) { testkit.Must(t, os.Truncate(blob, 100)) }, "wrong bytes"},
		"damaged list":   {func(t *testing.T, folder, _ string, _ *rig.Host) { rig.TreeAt(t, folder).Write("manifest.json", "{") }, "cannot be read"},
		"no delta":       {replace(other.Blob), "cannot be used"},
		"another tar":    {replace(written(func(w *delta.Writer) { w.Literal(otherTar) })), "is not the layer"},
		"no tar":         {replace(written(func(w *delta.Writer) { w.Literal(rig.Noise(9, 2000)) })), "the delta gives a damaged layer: it is not a tar archive"},
		"an outer entry": {replace(holding("../file", 0)), "the delta gives a damaged layer: its entry"},
		"endless":        {replace(holding("file", 8<<20)), "more than the layer holds"},
		"large headers":  {replace(written(func(w *delta.Writer) { w.Literal(make([]byte, 3<<20)) })), "headers and folders"},
		"many folders":   {replace(holding(strings.Repeat("d/", 1000)+"file", 0)), "headers and folders"},
		"a long name":    {replace(holding(strings.Repeat("d", 5000), 0)), "headers and folders"},
		"upwards":        {replace(reading("../../../../host.json")), `"/host.json"`},
		"a link":         {replace(reading("usr/lib/outside")), "no regular file"},
		"through a link": {replace(reading("usr/lib/up/host.json")), "escapes"},
		"changed file":   {onHost(func(name string) error { return os.WriteFile(name, rig.Library("damaged here"), 0o644) }), "is not the layer"},
		"lost file":      {onHost(os.Remove), "no such file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, host := t.TempDir(), rig.Installed(t, first)
			second := buildRelease(t, rig.PipelineOn(t, "", "oci:"+dir).Light(), "1.1", "--base", next, "--delta-from", first.Image)
			folder := filepath.Join(dir, delta.Folder, deltaTag(second))
			manifest := rig.Decode[v1.Manifest](t, rig.TreeAt(t, folder).Read("manifest.json"))
			c.spoil(t, folder, filepath.Join(folder, manifest.Layers[0].Digest.Encoded()), host)

			result := host.Pull("apply", second, "--json").Want(t, 0, "warning: the delta", c.cause)
			if strings.Contains(result.Stderr, "build the image again") {
				t.Errorf("the image is blamed: %s", result.Stderr)
			}
			if got := rig.Decode[deltaPlan](t, result.Stdout).Plan; got.Saved != 0 || got.Download < 600_000 {
				t.Errorf("the result has %+v", got)
			}
			wantRelease(t, host, "1.1")
			host.Root.WantAbsent("/planted")
		})
	}
}

func TestFailedDeltaIsNotReadToItsEnd(t *testing.T) {
	t.Parallel()
	var spoiler rig.Spoiler
	p := rig.PipelineOn(t, "", testkit.Registry(t, spoiler.Wrap)+"/node:latest").Light()
	host := rig.Installed(t, buildRelease(t, p, "1.0"))
	second := buildRelease(t, p, "1.1", "--base", rig.SmallBase(t, append(rig.Patchable("1.1"), tarball.Regular("/usr/lib/very-new", 0o644, rig.Noise(7, 4<<20)))))
	testkit.Must(t, os.Remove(storedLibrary(host, "1.0")))
	blob := publishedDeltas(t, second)[0].Digest.String()
	spoiler.Spoil(blob, 1, rig.Halfway(func(r *http.Request) { <-r.Context().Done() }))
	host.Pull("apply", second).Want(t, 0, "warning: the delta", "no such file")
	if count := spoiler.Downloads(blob); count != 1 {
		t.Errorf("the delta was asked for %d times", count)
	}

	// A fault on the way is another matter.
	host = rig.Installed(t, buildRelease(t, p, "1.0"))
	spoiler.Spoil(blob, 1, func(w http.ResponseWriter, _ *http.Request, blob []byte) { _, _ = w.Write(blob[:100]) })
	if log := host.Pull("apply", second).Want(t, 0).Stderr; strings.Contains(log, "warning") {
		t.Errorf("a delta that came whole at the second try was not used:\n%s", log)
	}
}

func TestBaseDeltaFitsAnyConfig(t *testing.T) {
	t.Parallel()
	p := rig.PipelineOn(t, "", testkit.Registry(t)+"/node:latest").Light()
	base := func(release string) string {
		return rig.SmallBase(t, append(rig.Patchable(release), tarball.Regular("/usr/lib/setting", 0o644, []byte(release))))
	}
	host := rig.Installed(t, buildRelease(t, p, "1.0", "--base", base("1.0")))
	// The host misses a config, whose file the next base has too.
	rig.Built(t, p.Try(rig.Folder(t, rig.FileConfig("50-a", "/usr/lib/setting", "1.1")), "--base", base("1.0")))
	buildRelease(t, p, "1.1", "--base", base("1.1"))
	wantByDelta(t, host, p.To)
}

func TestManyLongNamesComeByDelta(t *testing.T) {
	t.Parallel()
	var many []tarball.File
	for i := range 2000 {
		many = append(many, tarball.Regular(fmt.Sprintf("/usr/lib/%0200d", i), 0o644, []byte("x")))
	}
	p := rig.PipelineOn(t, "", "oci:"+t.TempDir()).Light()
	host := rig.Installed(t, buildRelease(t, p, "1.0"))
	second := buildRelease(t, p, "1.1", "--base", rig.SmallBase(t, append(rig.Patchable("1.1"), many...)))
	if result := host.Pull("apply", second, "--json").Want(t, 0); rig.Decode[deltaPlan](t, result.Stdout).Plan.Saved == 0 {
		t.Errorf("the delta was not used:\n%s", result.Stderr)
	}
}

func TestMirrorAloneServesTheDeltasOfASignedImage(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	origin, mirror := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".delta") {
				requests.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	}), testkit.Registry(t)
	key, public := keyPair(t)
	p := rig.PipelineOn(t, "", mirror+"/node:latest").Light()
	host := rig.Installed(t, buildRelease(t, p, "1.0"))
	buildRelease(t, p, "1.1", "--sign-key", key, "--sign-identity", origin+"/node:latest")
	host.Root.Write("/etc/containers/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\n[[registry.mirror]]\nlocation = %q\n", origin, mirror))
	wantByDelta(t, host, origin+"/node:latest", "--dry-run", "--policy", rig.File(t, rig.SignedPolicy(public, "")))
	if requests.Load() > 0 {
		t.Errorf("the registry behind the mirror was asked for deltas %d times", requests.Load())
	}
}

func TestPromotionLeavesOutDeltasThatNoHostWouldUse(t *testing.T) {
	t.Parallel()
	first := buildRelease(t, rig.PipelineOn(t, "", "oci:"+t.TempDir()).Light(), "1.0")
	for name, edit := range map[string]func(*v1.Descriptor){
		"a huge size":   func(d *v1.Descriptor) { d.Size = 1 << 50 },
		"another layer": func(d *v1.Descriptor) { d.Annotations["io.hostlayer.delta.layer"] = digest.FromString("").String() },
	} {
		dir, stick := t.TempDir(), t.TempDir()
		second := buildRelease(t, rig.PipelineOn(t, "", "oci:"+dir).Light(), "1.1", "--delta-from", first.Image)
		editDelta(t, filepath.Join(dir, delta.Folder, deltaTag(second)), edit)
		testkit.Run(t, rig.Builder(t), "promote", "oci:"+dir, "dir:"+stick).Want(t, 0, "warning: a delta is left out")
		if _, err := os.Stat(filepath.Join(stick, delta.Folder)); !os.IsNotExist(err) {
			t.Errorf("a delta with %s was copied: %v", name, err)
		}
	}
}

func TestLostDeltaStopsNoBuildOrPromotion(t *testing.T) {
	t.Parallel()
	var spoiler rig.Spoiler
	p := rig.PipelineOn(t, "", testkit.Registry(t, spoiler.Wrap)+"/node:latest").Light()
	first := buildRelease(t, p, "1.0")
	host, second := rig.Installed(t, first), buildRelease(t, p, "1.1")
	spoiler.Spoil(publishedDeltas(t, second)[0].Digest.String(), 100, rig.Refuse(http.StatusNotFound))
	testkit.Run(t, rig.Builder(t), "promote", "--tls-verify=false", p.To, testkit.Registry(t)+"/node:stable").Want(t, 0, "a delta is left out")
	host.Pull("apply", second).Want(t, 0, "warning: the delta")
	wantRelease(t, host, "1.1")

	spoiler.Spoil(rig.Manifest(t, second).Layers[1].Digest.String(), 100, rig.Refuse(http.StatusNotFound))
	if log := buildRelease(t, p, "1.2").Log; !strings.Contains(log, "warning: there are no deltas from") {
		t.Errorf("a build from an image that has lost a layer said:\n%s", log)
	}
}
