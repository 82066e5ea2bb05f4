package base

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

func TestWarmCacheReadsNoLayer(t *testing.T) {
	img, opts := imageOf(sample(t)), Options{Cache: cache.Dir{Path: filepath.Join(t.TempDir(), "cache")}}
	cold := img.open(t, opts)
	need := cold.CacheNeed()
	if _, err := os.Stat(opts.Cache.Path); err == nil {
		t.Error("the cache was written before Save")
	}
	testkit.Must(t, cold.Save())
	info, err := os.Stat(opts.Cache.File(cache.Index, cold.slots[0].name()))
	testkit.Must(t, err)
	if info.Size() > need.Bytes || need.Dir != opts.Cache.Path || info.Mode() != 0o600 {
		t.Errorf("wrote %d bytes with mode %v, after asking for %+v", info.Size(), info.Mode(), need)
	}
	img.wantReads(t, 1)

	warm := img.open(t, opts)
	wantFile(t, warm, "/etc/passwd", "root")
	if !reflect.DeepEqual(warm.slots[0].index, cold.slots[0].index) || warm.CacheNeed().Usage != (layers.Usage{}) {
		t.Errorf("the warm index is %+v, and needs %+v", warm.slots[0].index, warm.CacheNeed())
	}
	img.wantReads(t, 0)
}

func TestCachedOnlyReadsNoLayer(t *testing.T) {
	img, disk := imageOf(sample(t)), cache.Dir{Path: t.TempDir()}
	early := Options{Cache: disk, Memory: &Memory{}, cachedOnly: true}
	if _, err := open(t.Context(), img.blobs, early); err == nil {
		t.Error("an empty cache gave an index")
	}
	img.wantReads(t, 0)
	testkit.Must(t, img.open(t, Options{Cache: disk}).Save())
	img.wantReads(t, 1)
	wantFile(t, img.open(t, early), "/etc/passwd", "root")
	img.wantReads(t, 0)
}

func TestSeedCountsAnAddedLayer(t *testing.T) {
	img := imageOf(archive(t, file("var/a", "a")), archive(t, file("var/b", "b")))
	ix, err := open(t.Context(), img.blobs[:1], Options{})
	testkit.Must(t, err)
	before, top := ix.Needs().Seed, img.blobs[1]
	testkit.Must(t, ix.Extend(top.digest, top.diffID, top.read))
	if got, want := ix.Needs().Seed, img.open(t, Options{}).Needs().Seed; got != want || got == before {
		t.Errorf("the seed went from %+v to %+v, want %+v", before, got, want)
	}
}

func TestDamagedEntryIsRebuilt(t *testing.T) {
	img, opts := imageOf(sample(t)), Options{Cache: cache.Dir{Path: t.TempDir()}}
	ix := img.open(t, opts)
	testkit.Must(t, ix.Save())
	img.wantReads(t, 1)
	good := ix.slots[0].encode()
	changed := func(change func(*layer)) []byte {
		index, err := decode(good)
		testkit.Must(t, err)
		change(index)
		return index.encode()
	}
	for name, data := range map[string][]byte{
		"empty":           {},
		"cut":             good[:len(good)/2],
		"one byte":        bytes.Replace(good, []byte("passwd"), []byte("passwe"), 1),
		"another version": seal(bytes.Replace(good[:len(good)-crc32.Size], []byte(codecVersion), []byte("v0"), 1)),
		"another layer":   changed(func(l *layer) { l.digest = digest.FromString("other") }),
		"another diff ID": changed(func(l *layer) { l.diffID = digest.FromString("other") }),
		"escaping path":   changed(func(l *layer) { l.entries[0].path = "/../etc" }),
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Must(t, os.WriteFile(opts.Cache.File(cache.Index, ix.slots[0].name()), data, 0o600))
			testkit.Must(t, img.open(t, opts).Save())
			wantFile(t, img.open(t, opts), "/etc/passwd", "root")
			img.wantReads(t, 1)
		})
	}
}

func TestParallelJobsShareACache(t *testing.T) {
	var log strings.Builder
	img := imageOf(sample(t), archive(t, file("etc/group", "wheel")))
	// With room for one entry, jobs remove what others are reading.
	opts := Options{Cache: cache.Dir{Path: t.TempDir(), Limit: new(int64(len(img.open(t, Options{}).slots[0].encode())))}, Log: notice.New(&log)}
	var jobs sync.WaitGroup
	for range 8 {
		jobs.Go(func() {
			for range 20 {
				ix, err := open(t.Context(), img.blobs, opts)
				if err != nil || ix.Save() != nil || opts.Cache.Trim() != nil {
					t.Errorf("a job failed: %v", err)
					return
				}
				wantFile(t, ix, "/etc/group", "wheel")
			}
		})
	}
	jobs.Wait()
	if log.Len() > 0 {
		t.Errorf("a job saw half an entry: %s", log.String())
	}
}

type memoryRemote struct {
	cache.Store
	data []byte
	puts int
	err  error
}

func (r *memoryRemote) GetIndex(context.Context, string, int64) ([]byte, error) { return r.data, r.err }
func (r *memoryRemote) Has(context.Context, cache.Kind, string) bool            { return r.data != nil }

func (r *memoryRemote) PutIndex(_ context.Context, _ string, data []byte) error {
	r.data = data
	r.puts++
	return r.err
}

func TestRemote(t *testing.T) {
	var log strings.Builder
	img, remote, disk := imageOf(sample(t)), &memoryRemote{}, t.TempDir()
	build := func(cacheDir string, reads int32, puts int) {
		t.Helper()
		ix := img.open(t, Options{Cache: cache.Dir{Path: cacheDir}, Remote: remote, Log: notice.New(&log)})
		wantFile(t, ix, "/etc/passwd", "root")
		testkit.Must(t, ix.Save())
		if err := ix.Publish(t.Context()); !errors.Is(err, remote.err) {
			t.Errorf("Publish: %v, want %v", err, remote.err)
		}
		if img.wantReads(t, reads); remote.puts != puts {
			t.Errorf("%d puts, want %d", remote.puts, puts)
		}
		remote.puts = 0
	}
	build("", 1, 1)
	build(disk, 0, 0)
	build(disk, 0, 0)
	remote.data = nil
	build(disk, 0, 1)
	remote.data = []byte("damaged")
	build("", 1, 1)
	remote.err = errors.New("down")
	build("", 1, 1)
	if strings.Count(log.String(), "warning:") != 1 {
		t.Errorf("want a warning for Get, got %q", log.String())
	}
}

// FuzzDecode seals its input, to get past the checksum.
func FuzzDecode(f *testing.F) {
	good := imageOf(sample(f)).open(f, Options{}).slots[0].encode()
	f.Add(good[len(magic) : len(good)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		index, err := decode(seal(append([]byte(magic), body...)))
		if err != nil {
			t.Skip()
		}
		ix := &Index{root: newDir(), slots: []*slot{{index: index}}}
		if ix.stack(0, index) != nil {
			t.Skip()
		}
		ix.Needs()
		tree.Each(ix, "/", func(name string, _ tree.Node) {
			if !isClean(name) {
				t.Errorf("bad path %q", name)
			}
		})
	})
}
