package build

import (
	"cmp"
	"context"
	"sync"

	"github.com/hostlayer/hostlayer/internal/space"
)

// cached is something with entries for the cache folder and the cache repository.
type cached interface {
	Publish(ctx context.Context) error
	CacheNeed() space.Need
	Save() error
}

func cacheNeeds(caches []cached) (needs []space.Need) {
	for _, cache := range caches {
		needs = append(needs, cache.CacheNeed())
	}
	return needs
}

// saveCaches fills the cache folder. It only warns, since a run needs no cache.
func saveCaches(caches []cached, src Source) {
	var err error
	for _, cache := range caches {
		if err == nil {
			err = cache.Save()
		}
	}
	// A full disk is when trimming matters most.
	warnUnsaved(cmp.Or(err, src.Cache.Trim()), src)
}

func warnUnsaved(err error, src Source) {
	if err != nil {
		src.Registry.Log.Warnf("cannot write the cache, so the next run may read the base again: %v; choose another --cache-dir", err)
	}
}

// publishCaches fills the cache repository, and only warns too.
func publishCaches(ctx context.Context, caches []cached, src Source) {
	var (
		publishing sync.WaitGroup
		warned     sync.Once
	)
	for _, cache := range caches {
		publishing.Go(func() {
			if err := cache.Publish(ctx); err != nil && ctx.Err() == nil {
				warned.Do(func() { src.Registry.Log.Warnf("cannot publish to --cache-repo, so a fresh runner is slower: %v", err) })
			}
		})
	}
	publishing.Wait()
}
