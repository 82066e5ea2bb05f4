package delta

import (
	"path"
	"regexp"
	"slices"
)

// sources are the files of the former image.
type sources struct {
	// all has the topmost layer's first.
	all       []*file
	byContent map[content][]*file
	// byName and bySample are made on first use.
	byName   map[nameKey][]*file
	bySample map[uint64]*file
}

// maxCandidates keeps many like files from making the search quadratic.
const maxCandidates = 128

func newSources(archives []*archive) *sources {
	s := &sources{byContent: map[content][]*file{}}
	for _, a := range slices.Backward(archives) {
		for _, f := range a.files {
			if a.unpacked[f.name] == f {
				s.all, s.byContent[f.content] = append(s.all, f), append(s.byContent[f.content], f)
			}
		}
	}
	return s
}

// same returns a file with the bytes of f, at best under its name, or nil.
func (s *sources) same(f *file) *file {
	all := s.byContent[f.content]
	for _, other := range all[:min(len(all), maxCandidates)] {
		if named := other.in.unpacked[f.name]; named != nil && named.content == f.content {
			return named
		}
	}
	if len(all) == 0 {
		return nil
	}
	return all[0]
}

// nameKey is a file's name, with more of it left out at each level.
type nameKey struct {
	level int
	text  string
}

// version matches a version, a date or a hash in a name.
var version = regexp.MustCompile(`[0-9a-f]{8,}|[0-9]+([._+~-][0-9]+)*`)

func nameKeys(name string) []nameKey {
	dir, base := path.Split(name)
	dir = version.ReplaceAllLiteralString(dir, "0")
	return []nameKey{{0, name}, {1, dir + base}, {2, dir + version.ReplaceAllLiteralString(base, "0")}, {3, base}}
}

// like returns the file that f most likely was, or nil. It goes by the path, by the
// path without its versions, by the contents, and last by the file's own name.
func (s *sources) like(f *file) (*file, error) {
	if s.byName == nil {
		s.byName = map[nameKey][]*file{}
		for _, old := range s.all {
			for _, key := range nameKeys(old.name) {
				if len(s.byName[key]) < maxCandidates {
					s.byName[key] = append(s.byName[key], old)
				}
			}
		}
	}
	keys := nameKeys(f.name)
	for _, key := range keys[:len(keys)-1] {
		if old := nearest(s.byName[key], f.size); old != nil {
			return old, nil
		}
	}
	if old, err := s.similar(f); old != nil || err != nil {
		return old, err
	}
	return nearest(s.byName[keys[len(keys)-1]], f.size), nil
}

func nearest(all []*file, size int64) (best *file) {
	distance := func(f *file) int64 { return max(f.size-size, size-f.size) }
	for _, f := range all {
		if best == nil || distance(f) < distance(best) {
			best = f
		}
	}
	return best
}

// minSampled is the size below which a file has too few samples to be found by them.
const minSampled = 4 << 10

// similar returns the file that shares the most samples with f, or nil.
func (s *sources) similar(f *file) (best *file, err error) {
	if f.size < minSampled {
		return nil, nil
	}
	if s.bySample == nil {
		s.bySample = map[uint64]*file{}
		for _, old := range s.all {
			if old.size < minSampled || s.byContent[old.content][0] != old {
				continue
			}
			if err := old.sample(func(sample uint64) { s.bySample[sample] = old }); err != nil {
				return nil, err
			}
		}
	}
	votes := map[*file]int{}
	err = f.sample(func(sample uint64) {
		if old := s.bySample[sample]; old != nil {
			if votes[old]++; votes[old] > votes[best] {
				best = old
			}
		}
	})
	return best, err
}

// sample gives the hashes of some runs of 32 bytes near the file's start. The bytes
// themselves choose the runs, so an insertion does not change the others.
func (f *file) sample(use func(uint64)) error {
	const sampled, oneIn = 128 << 10, 10
	data, err := f.read(0, min(f.size, sampled))
	var hash, last uint64
	for _, c := range data {
		if hash = hash<<2 + (uint64(c)+1)*golden; hash*golden>>(64-oneIn) == 0 && hash != last {
			last = hash
			use(hash)
		}
	}
	return err
}
