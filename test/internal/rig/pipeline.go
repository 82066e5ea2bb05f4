package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// Pipeline builds images on one base, with a cache of its own.
type Pipeline struct {
	t testing.TB
	// Base and To are references.
	Base, To string
	CacheDir string
	// Flags go to every build.
	Flags []string
}

// Image is what `hostlayer build --json` prints.
type Image struct {
	Image, Digest, Base string
	Layers              []Layer
	Platforms           []struct{ Platform, Digest string }
	Warnings            []string
	// Log is the build's stderr.
	Log string `json:"-"`
}

// Layer is a layer that was made from a config.
type Layer struct {
	Config, Digest string
	Size           int64
}

// NewPipeline builds on the small base, with each of more as a further layer,
// and pushes to a registry of its own.
func NewPipeline(t testing.TB, more ...[]tarball.File) *Pipeline {
	t.Helper()
	return PipelineOn(t, SmallBase(t, more...), testkit.Registry(t)+"/node:latest")
}

// PipelineOn builds on any base.
func PipelineOn(t testing.TB, base, to string) *Pipeline {
	return &Pipeline{t: t, Base: base, To: to, CacheDir: SharedCache(t)}
}

// SharedCache returns a cache that outlives the test where the make target
// provides one, so that the applier layer is compressed once in a whole run.
func SharedCache(t testing.TB) string {
	if dir := os.Getenv("HOSTLAYER_TEST_CACHE"); dir != "" {
		return dir
	}
	return t.TempDir()
}

// SmallBase writes the small base, with each of more as a further layer.
func SmallBase(t testing.TB, more ...[]tarball.File) string {
	t.Helper()
	base, err := smallbase.Write(t.TempDir(), append([][]tarball.File{smallbase.Files()}, more...)...)
	testkit.Must(t, err)
	return base
}

// Builder returns the path of the hostlayer program.
func Builder(t testing.TB) string { return filepath.Join(testkit.Programs(t), "hostlayer") }

// Folder writes each config to a file in a new folder.
func Folder(t testing.TB, configs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i, config := range configs {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%04d.yaml", i)), []byte(config), 0o644))
	}
	return dir
}

// Args returns the arguments of a build. A flag in more replaces the pipeline's.
func (p *Pipeline) Args(more ...string) []string {
	usual := []string{"--json", "--tls-verify=false", "--cache-dir", p.CacheDir, "--base", p.Base, "--to", p.To}
	return append([]string{"build"}, Override(Override(usual, p.Flags), more)...)
}

// Override appends more to flags, less those of flags that more has too: the
// programs refuse a repeated flag, or take both values.
func Override(flags, more []string) (args []string) {
	name := func(arg string) string {
		name, _, _ := strings.Cut(arg, "=")
		return name
	}
	replaced := false
	for _, arg := range flags {
		if strings.HasPrefix(arg, "-") {
			replaced = slices.ContainsFunc(more, func(other string) bool { return name(other) == name(arg) })
		}
		if !replaced {
			args = append(args, arg)
		}
	}
	return append(args, more...)
}

// Try runs a build that may fail. args are paths and further flags.
func (p *Pipeline) Try(args ...string) testkit.Result {
	p.t.Helper()
	return testkit.Run(p.t, Builder(p.t), p.Args(args...)...)
}

// Build builds the configs, which must succeed.
func (p *Pipeline) Build(configs ...string) Image {
	p.t.Helper()
	return Built(p.t, p.Try(Folder(p.t, configs...)))
}

// Built reads the result of a build, which must have succeeded.
func Built(t testing.TB, result testkit.Result) Image {
	t.Helper()
	image := Decode[Image](t, result.Want(t, 0).Stdout)
	image.Log = result.Stderr
	return image
}

// Decode reads a program's JSON output.
func Decode[T any](t testing.TB, output string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(output), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, output)
	}
	return value
}

// Manifest fetches an image's manifest from its registry.
func Manifest(t testing.TB, image Image) v1.Manifest {
	t.Helper()
	host, rest, _ := strings.Cut(strings.TrimPrefix(image.Image, "docker://"), "/")
	repository, _, _ := strings.Cut(rest, "@")
	request, err := http.NewRequest(http.MethodGet, "http://"+host+"/v2/"+repository+"/manifests/"+image.Digest, nil)
	testkit.Must(t, err)
	request.Header.Set("Accept", v1.MediaTypeImageManifest)
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	body, err := io.ReadAll(response.Body)
	testkit.Must(t, errors.Join(err, response.Body.Close()))
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", request.URL, response.Status)
	}
	return Decode[v1.Manifest](t, string(body))
}
