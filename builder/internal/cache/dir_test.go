package cache

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestTheLeastRecentlyUsedOfAnyKindLeave(t *testing.T) {
	dir := Dir{Path: t.TempDir(), Limit: new(int64(20))}
	var want []string
	for _, e := range []struct {
		kind  Kind
		name  string
		hours time.Duration
		stays bool
	}{
		{Applier, "v1-sha256-aa.tar.gz", 1, true},
		{Index, "v1-sha256-bb", 2, false},
		{Applier, "v1-sha256-cc.tar.gz", 3, false},
		{Index, "v1-sha256-dd", 4, true},
		{Index, "v1-sha256-ee.1.tmp", 0, true},
		{Index, "v1-sha256-ee.2.tmp", 2, false},
		{Index, "notes", 9, true},
	} {
		testkit.Must(t, dir.write(e.kind, e.name, []byte("ten bytes.")))
		testkit.Must(t, os.Chtimes(dir.File(e.kind, e.name), time.Time{}, time.Now().Add(-e.hours*time.Hour)))
		if e.stays {
			want = append(want, dir.File(e.kind, e.name))
		}
	}
	dir.Touch(Index, "v1-sha256-dd")
	testkit.Must(t, dir.Trim())
	slices.Sort(want)
	if got, _ := filepath.Glob(dir.Path + "/*/*"); !slices.Equal(got, want) {
		t.Errorf("the cache holds %q, want %q", got, want)
	}
}
