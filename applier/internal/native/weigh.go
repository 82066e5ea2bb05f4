package native

import (
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/layers"
)

// weigh returns what removing g would free.
func (s *state) weigh(g garbage) (onRoot, onBoot layers.Usage) {
	var rootDirs, bootDirs []string
	for _, number := range g.deployments {
		rootDirs = append(rootDirs, s.root.DeploymentPath(number))
	}
	for _, diffID := range g.layers {
		rootDirs = append(rootDirs, store.New(s.root).Dir(diffID))
	}
	for _, name := range g.kernels {
		bootDirs = append(bootDirs, s.partition.KernelDir(name))
	}
	return diskUsage(rootDirs), diskUsage(bootDirs)
}

// diskUsage counts a file only if all its hard links are in dirs, which are on one filesystem.
func diskUsage(dirs []string) layers.Usage {
	var total layers.Usage
	links := map[uint64]int{}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
			var stat unix.Stat_t
			if entry == nil || unix.Lstat(name, &stat) != nil {
				return fs.SkipDir
			}
			if !entry.IsDir() && stat.Nlink > 1 {
				if links[stat.Ino]++; links[stat.Ino] < int(stat.Nlink) {
					return nil
				}
			}
			total = total.Plus(layers.Usage{Bytes: stat.Blocks * 512, Inodes: 1})
			return nil
		})
	}
	return total
}

func sameFilesystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}
