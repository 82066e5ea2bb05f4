package build

import (
	"context"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// Installed lists the packages in the numbered layers of stored. It reads only
// those layers of which the caches have no index, or not the package database.
func (s Source) Installed(ctx context.Context, stored *registry.Image, layers []int) ([]pkgdb.Package, error) {
	repo, err := cache.NewRepo(s.CacheRepo, s.Registry)
	if err != nil {
		return nil, err
	}
	index, err := base.OpenLayers(ctx, stored, layers, s.withShared().indexOptions(repo))
	if err != nil {
		return nil, err
	}
	return s.installed(index)
}

func (s Source) installed(index *base.Index) ([]pkgdb.Package, error) {
	defer saveIfRoom([]cached{index}, s)
	return pkgdb.List(index)
}
