package base

import (
	"fmt"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// BenchmarkWarmOpen loads layers that have as many entries as a small Debian.
func BenchmarkWarmOpen(b *testing.B) {
	for _, count := range []int{1, 10} {
		b.Run(fmt.Sprint(count*11_000, " entries"), func(b *testing.B) {
			var archives [][]byte
			for l := range count {
				var members []member
				for i := range 11_000 {
					members = append(members, file(fmt.Sprintf("usr/share/layer-%d/package-%d/some-file-%d.txt", l, i/10, i), ""))
				}
				archives = append(archives, archive(b, members...))
			}
			img, opts := imageOf(archives...), Options{Cache: cache.Dir{Path: b.TempDir()}}
			testkit.Must(b, img.open(b, opts).Save())
			b.ReportAllocs()
			for b.Loop() {
				img.open(b, opts)
			}
		})
	}
}
