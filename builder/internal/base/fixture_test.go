package base

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// member is a tar entry that is written as given, however wrong.
type member struct {
	tar.Header
	data string
}

func file(name, data string) member {
	return member{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(data))}, data}
}

func dir(name string, mode int64) member {
	return member{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

func symlink(name, target string) member {
	return member{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func hardLink(name, target string) member {
	return member{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

func archive(t testing.TB, members ...member) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		testkit.Must(t, w.WriteHeader(&m.Header))
		_, err := io.WriteString(w, m.data)
		testkit.Must(t, err)
	}
	testkit.Must(t, w.Close())
	return out.Bytes()
}

// image counts how often its layers are streamed.
type image struct {
	blobs []blob
	reads atomic.Int32
}

func imageOf(archives ...[]byte) *image {
	img := &image{}
	for _, data := range archives {
		sum := digest.FromBytes(data)
		img.blobs = append(img.blobs, blob{sum, sum, func(_ context.Context, use func(io.Reader) error) error {
			img.reads.Add(1)
			return use(bytes.NewReader(data))
		}})
	}
	return img
}

func (img *image) open(t testing.TB, opts Options) *Index {
	t.Helper()
	ix, err := open(t.Context(), img.blobs, opts)
	testkit.Must(t, err)
	return ix
}

// wantReads checks the count since the last call.
func (img *image) wantReads(t *testing.T, want int32) {
	t.Helper()
	if got := img.reads.Swap(0); got != want {
		t.Errorf("layers were streamed %d times, want %d", got, want)
	}
}

func wantFile(t *testing.T, fsys tree.Memory, name, want string) {
	t.Helper()
	if got, err := fsys.ReadFile(name); err != nil || string(got) != want {
		t.Errorf("%s holds %.40q (%v), want %.40q", name, got, err, want)
	}
}

// listing shows a file's size, a link's target, and a directory's mode unless it is 755.
func listing(fsys tree.Memory) string {
	var words []string
	tree.Each(fsys, "/", func(name string, n tree.Node) {
		switch {
		case n.Type == layers.TypeFile:
			name += fmt.Sprint("=", n.Size)
		case n.Type == layers.TypeSymlink:
			name += ">" + n.Target
		case n.Type != layers.TypeDir:
			name += "?"
		case n.Mode != 0o755:
			name += fmt.Sprintf(":%o", n.Mode)
		}
		words = append(words, name)
	})
	return strings.Join(words, " ")
}
