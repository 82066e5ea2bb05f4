package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestNothingIsMarkedAfterAFailedFlush(t *testing.T) {
	s, layer := New(sysroot.Offline(t.TempDir())), digest.FromString("layer")
	k := newCommitter(s, 1)
	_, err := io.Copy(io.Discard, k.watch(bytes.NewReader(make([]byte, flushEvery))))
	testkit.Must(t, err)
	<-k.ended
	// From here on a sync would pass.
	testkit.Must(t, os.MkdirAll(s.path(markerDir), 0o700))
	k.keep(layer)
	err = k.close()
	if marked, _ := host.Exists(s.path(markerDir, layer.Encoded())); !errors.Is(err, fs.ErrNotExist) || marked {
		t.Errorf("the committer gave %v, want the flush's error and no marker", err)
	}
}
