package e2e_test

import (
	"bytes"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestAnArchiveKeepsItsOtherImages(t *testing.T) {
	t.Parallel()
	out := rig.TreeAt(t, t.TempDir())
	archive := "oci-archive:" + out.Path("f.tar")
	base := rig.Decode[rig.Image](t, promote(t, rig.MultiBase(t, "riscv64", runtime.GOARCH), archive+":base", "--json").Want(t, 0).Stdout)
	testkit.Must(t, os.Chmod(out.Path("f.tar"), 0o600))
	pipeline := multiPipeline(t, archive+":worker")
	pipeline.Base = archive + ":base"
	var sizes []int64
	for _, seed := range []byte{1, 2} {
		image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", string(rig.Noise(seed, 64<<10))))
		// A copy reads every blob.
		promote(t, archive+":worker", "dir:"+t.TempDir()).Want(t, 0, image.Digest)
		promote(t, archive+":base", "dir:"+t.TempDir()).Want(t, 0, base.Digest)
		sizes = append(sizes, out.Stat("f.tar").Size())
	}
	if mode := out.Stat("f.tar").Mode(); sizes[1] > sizes[0]+32<<10 || mode != 0o600 {
		t.Errorf("the archive has mode %v and grew as %v: the replaced image must leave", mode, sizes)
	}
	pipeline.To = archive
	latest := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "latest"))
	for name, want := range map[string]string{archive: latest.Digest, latest.Image: latest.Digest, archive + "@" + base.Digest: base.Digest} {
		promote(t, name, "dir:"+t.TempDir()).Want(t, 0, want)
	}
}

func TestAnUnrelatedFileIsNotReplaced(t *testing.T) {
	t.Parallel()
	out := rig.TreeAt(t, t.TempDir())
	var backup bytes.Buffer
	_, err := tarball.Write(&backup, []tarball.File{tarball.Regular("/notes", 0o644, []byte("mine"))})
	testkit.Must(t, err)
	pipeline, configs := rig.PipelineOn(t, rig.SmallBase(t), "").Light(), rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	for _, c := range []struct{ to, file, contents string }{
		{"oci-archive:" + out.Path("notes.tar"), "notes.tar", "some text\n"},
		{"oci-archive:" + out.Path("backup.tar"), "backup.tar", backup.String()},
		{"oci:" + out.Path("site"), "site/index.json", `{"pages": []}`},
	} {
		out.Write(c.file, c.contents)
		pipeline.Try("--to", c.to, configs).Want(t, 2, "the destination "+c.to)
		out.WantFile(c.file, c.contents)
	}
	// As mktemp leaves it.
	pipeline.Try("--to", "oci-archive:"+rig.File(t, ""), configs).Want(t, 0)
}

func TestADamagedBlobOfTheDestinationIsWrittenAgain(t *testing.T) {
	t.Parallel()
	blobs := regexp.MustCompile(`/[0-9a-f]{64}$`)
	for _, transport := range []string{"oci:", "dir:"} {
		dir := t.TempDir()
		pipeline := rig.PipelineOn(t, rig.SmallBase(t), transport+dir).Light()
		pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a"))
		testkit.Must(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !blobs.MatchString(name) {
				return err
			}
			data, err := os.ReadFile(name)
			testkit.Must(t, err)
			data[len(data)/2] ^= 1
			return os.WriteFile(name, data, 0o644)
		}))
		promote(t, pipeline.To, "dir:"+t.TempDir()).Want(t, 1)
		image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a"))
		promote(t, pipeline.To, "dir:"+t.TempDir()).Want(t, 0, image.Digest)
	}
}

func TestAHangupLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("SIGHUP is ignored, as under nohup")
	}
	var spoiler rig.Spoiler
	base := rig.UploadSmallBase(t, testkit.Registry(t, spoiler.Wrap), "base", "1")
	temp, out := rig.TreeAt(t, t.TempDir()), rig.TreeAt(t, t.TempDir())
	pipeline, configs := rig.PipelineOn(t, base, "oci-archive:"+out.Path("new/f.tar")).Light(), rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))
	// With the base indexed, its layer is next read while the image is written.
	image := rig.Built(t, pipeline.Try("--to", "oci:"+t.TempDir(), configs))
	writing := make(chan struct{})
	spoiler.Spoil(rig.Manifest(t, rig.Image{Image: image.Base, Digest: image.Base[strings.Index(image.Base, "@")+1:]}).Layers[0].Digest.String(), 1,
		rig.Halfway(func(r *http.Request) {
			close(writing)
			<-r.Context().Done()
		}))
	build := exec.Command(rig.Builder(t), pipeline.Args(configs)...)
	build.Env = append(build.Environ(), "TMPDIR="+temp.Dir)
	testkit.Must(t, build.Start())
	ended := make(chan error, 1)
	go func() { ended <- build.Wait() }()
	select {
	case <-writing:
	case err := <-ended:
		t.Fatalf("the build ended before it wrote: %v", err)
	}
	if len(temp.Names("")) == 0 || len(out.Names("new")) == 0 {
		t.Error("the build has no scratch folders to remove")
	}
	// A terminal that closes sends two.
	testkit.Must(t, build.Process.Signal(syscall.SIGHUP))
	_ = build.Process.Signal(syscall.SIGHUP)
	if err, left := <-ended, append(temp.Names(""), out.Names("")...); err == nil || len(left) > 0 {
		t.Errorf("the build ended with %v, and left %q", err, left)
	}
}
