package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
)

// Relabel gives paths, and the directories above them, the SELinux labels that
// the policy has for them. A new file has only its directory's.
func (s *System) Relabel(ctx context.Context, paths []string) error {
	return s.label(ctx, paths, s.mco)
}

func (s *System) label(ctx context.Context, paths []string, except *claims) error {
	if selinux, err := host.Exists(filepath.Join(s.top, "sys/fs/selinux/enforce")); !selinux || len(paths) == 0 {
		return err
	}
	files := map[string]bool{}
	for _, name := range paths {
		for ; name != "/"; name = path.Dir(name) {
			// This passes over a path that leads through a user's symlink, which restorecon would follow.
			if _, err := s.View().Lstat(name); !errors.Is(err, fs.ErrNotExist) && !except.has(name) {
				files[filepath.Join(s.top, name)+"\x00"] = true
			}
		}
	}
	list := strings.NewReader(strings.Join(slices.Sorted(maps.Keys(files)), ""))
	if err := (tool.Runner{Top: s.top, Log: s.log}).Feed(ctx, list, "restorecon", "-i", "-0", "-f", "-"); err != nil {
		return fmt.Errorf("set SELinux labels: %w", err)
	}
	return nil
}
