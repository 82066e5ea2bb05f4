package sysroot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// Root is a native host's physical root filesystem.
type Root struct{ host.Root }

// Offline returns the host at dir, which is absolute and not running.
func Offline(dir string) *Root {
	return &Root{host.Root{Dir: dir, Boot: filepath.Join(dir, "boot"), Run: filepath.Join(dir, "run"), Records: filepath.Join(dir, "hostlayer")}}
}

// Path returns a path in hostlayer's own directory.
func (r *Root) Path(names ...string) string {
	return filepath.Join(append([]string{r.Dir, "hostlayer"}, names...)...)
}

// StatePath returns where a path of machine state, such as /var/lib/x or /home, is kept.
func (r *Root) StatePath(path string) string { return r.Path("var", path) }

// DeploymentPath returns a path in the directory of deployment n.
func (r *Root) DeploymentPath(n int, names ...string) string {
	return r.Path(append([]string{"deployments", strconv.Itoa(n)}, names...)...)
}

// AsideDir is the place in hostlayer's directory for what a repair or a collection has taken away and could not tell to be worthless.
const AsideDir = "aside"

// SetAside moves a file or a directory of the root filesystem to AsideDir, under a name
// that is free. On a disk too full for that directory, the name starts with AsideDir.
func (r *Root) SetAside(name string) error {
	prefix := r.Path(AsideDir) + "/"
	if err := os.MkdirAll(prefix, 0o700); errors.Is(err, syscall.ENOSPC) {
		prefix = r.Path(AsideDir) + "-"
	} else if err != nil {
		return err
	}
	for n := 1; ; n++ {
		place := fmt.Sprintf("%s%d-%.200s", prefix, n, filepath.Base(name))
		if taken, err := host.Exists(place); err != nil {
			return err
		} else if !taken {
			return durable.Rename(name, place)
		}
	}
}
