package ostree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
)

const (
	// toolLogins is the first place in which both tools look.
	toolLogins = "/run/ostree/auth.json"
	// lentLogins is a second name of a toolLogins that is ours.
	lentLogins = "/run/" + runDir + "/lent-auth.json"
)

// lendLogins shows the tool the logins that our own checks used, since it has no flag for them.
func (h *Host) lendLogins(request backend.Request) (takeBack func(), err error) {
	top := safefs.Dir(h.Root.Top)
	takeBack = func() {
		if top.SameFile(toolLogins, lentLogins) {
			_ = top.Remove(toolLogins)
		}
		_ = top.Remove(lentLogins)
	}
	// A run that was killed has left them.
	takeBack()
	file := cmp.Or(request.Registry.AuthFile, os.Getenv("REGISTRY_AUTH_FILE"))
	for _, name := range []string{host.AuthFile, "etc/containers/auth.json"} {
		if _, err := os.Stat(h.path(name)); !errors.Is(err, fs.ErrNotExist) {
			file = cmp.Or(file, h.path(name))
		}
	}
	if file == "" || !request.Ref.Remote() {
		return takeBack, nil
	}
	logins, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return takeBack, nil
	}
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(h.path(toolLogins)), 0o755), os.WriteFile(h.path(lentLogins), logins, 0o600))
	}
	if err == nil {
		err = os.Link(h.path(lentLogins), h.path(toolLogins))
	}
	if errors.Is(err, fs.ErrExist) {
		h.Log.Warnf("the pull uses the logins in %s, not those in %s", toolLogins, file)
	} else if err != nil {
		takeBack()
		return nil, fmt.Errorf("pass %s on: %w", file, err)
	}
	return takeBack, nil
}
