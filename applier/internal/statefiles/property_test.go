package statefiles_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// fuse is an image that ends a Sync, as a kill would, in the middle of a write.
type fuse struct {
	tree.FS
	host  *host
	reads int
}

func (f *fuse) ReadFile(name string) ([]byte, error) {
	if f.reads--; f.reads < 0 {
		_, shipped, _ := strings.Cut(name, "/state")
		f.host.write(path.Dir(shipped)+"/"+durable.TempSuffix, "half")
		panic(f)
	}
	return f.FS.ReadFile(name)
}

func cutOff(h *host, job *statefiles.Job, reads int) {
	cut := &fuse{job.Image, h, reads}
	defer func() {
		if got := recover(); got != nil && got != any(cut) {
			panic(got)
		}
	}()
	job.Image = cut
	if err := job.Sync(); err != nil {
		h.t.Fatal(err)
	}
}

func randomImage(random *rand.Rand, dir string, depth int, image files) files {
	for _, name := range []string{dir + "/a", dir + "/b", dir + "/c"} {
		switch kind := random.IntN(6); {
		case kind < 2 && depth > 0:
			if kind == 0 {
				image[name] = "dir"
			}
			randomImage(random, name, depth-1, image)
		case kind == 2:
			image[name] = "-> a"
		case kind == 3 && strings.HasPrefix(image[dir+"/a"], "image"):
			image[name] = "= " + dir + "/a"
		case kind < 5:
			image[name] = fmt.Sprint("image ", random.IntN(2))
		}
	}
	return image
}

// Whatever is cut off or edited on the way, a Sync that ends leaves exactly the
// image's files beside the local ones, and saves nothing but local ones.
func TestRandomSequences(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, h := rand.New(rand.NewPCG(seed, 0)), newHost(t)
			var local []string
			for n := range 8 {
				image := randomImage(random, "/srv", 2, files{})
				if random.IntN(2) == 0 {
					cutOff(h, h.job(fmt.Sprint(n), image), random.IntN(3))
					continue
				}
				h.sync(fmt.Sprint(n), image)
				check(h, image, local)
				if names := slices.Sorted(maps.Keys(image)); len(names) > 0 && seed%2 == 0 {
					name, text := names[random.IntN(len(names))], fmt.Sprint("local ", n)
					if image[name] == "dir" || random.IntN(2) == 0 {
						name += fmt.Sprint(".data", n)
					}
					_ = os.Remove(h.dir + name)
					h.write(name, text)
					local = append(local, text)
				}
			}
			h.sync("last", nil)
			if check(h, nil, local); len(local) == 0 {
				h.expect("/srv", nil)
			}
		})
	}
}

func check(h *host, image files, local []string) {
	h.t.Helper()
	got, texts := h.read("/srv"), h.savedTexts()
	for name, want := range image {
		if target, ok := strings.CutPrefix(want, "= "); ok {
			want = image[target]
		}
		if got[name] != want {
			h.t.Fatalf("%s is %q, want %q\n%s", name, got[name], want, &h.log)
		}
	}
	for name, text := range got {
		if image[name] == "" && text != "dir" {
			texts = append(texts, text)
		}
	}
	if slices.Sort(texts); !slices.Equal(texts, local) {
		h.t.Fatalf("beside the image's files and among the saved ones are %q, want %q", texts, local)
	}
}
