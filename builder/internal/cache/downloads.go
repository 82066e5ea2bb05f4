package cache

import (
	"context"
	"sync"

	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Downloads keeps the contents of remote sources by their hash, of the form
// sha512-HEX. It is safe for concurrent use, and writes nothing before Save.
type Downloads struct {
	Dir Dir

	mu sync.Mutex
	// fetched has what was downloaded, and nil for what Dir had.
	fetched map[string][]byte
}

func downloadName(hash string) string { return "v1-" + hash }

// Get returns nil for contents that are absent, or have more than most bytes.
func (d *Downloads) Get(hash string, most int64) []byte {
	d.mu.Lock()
	data := d.fetched[hash]
	d.mu.Unlock()
	if data == nil && ownFile.MatchString(downloadName(hash)) {
		if data = d.Dir.read(Download, downloadName(hash), most); data != nil {
			d.Put(hash, nil)
		}
	}
	return data
}

// Put takes contents that match their hash.
func (d *Downloads) Put(hash string, contents []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fetched == nil {
		d.fetched = map[string][]byte{}
	}
	if contents != nil || d.fetched[hash] == nil {
		d.fetched[hash] = contents
	}
}

// CacheNeed is what Save will write.
func (d *Downloads) CacheNeed() space.Need {
	d.mu.Lock()
	defer d.mu.Unlock()
	var need space.Need
	for _, data := range d.fetched {
		if data != nil && d.Dir.Takes(int64(len(data))) {
			need.Dir, need.Usage = d.Dir.File(Download, ""), need.Plus(tarball.FileUsage(int64(len(data))))
		}
	}
	if need.Dir != "" {
		need.Usage = need.Plus(tarball.DirUsage(2))
	}
	return need
}

// Save adds the new downloads to the folder, and marks the others as used.
func (d *Downloads) Save() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for hash, data := range d.fetched {
		if data == nil {
			d.Dir.Touch(Download, downloadName(hash))
		} else if err := d.Dir.write(Download, downloadName(hash), data); err != nil {
			return err
		}
	}
	return nil
}

// Publish does nothing: a source may need credentials that the repository's readers lack.
func (*Downloads) Publish(context.Context) error { return nil }
