package render

import (
	"path"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/kargs/kargsd"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/layers"
)

// checkBootcLints reports a config's path that breaks a rule of `bootc container lint`.
// The other rules concern paths that no image may hold, or state.
func (r *renderer) checkBootcLints(e *entry) {
	isKernel, _ := path.Match("/usr/lib/modules/*/vmlinuz", e.Path)
	switch {
	case e.Type != layers.TypeFile || e.Path == layers.KargsPath:
	case isKernel:
		if base, found := kernel.In(r.view.below); found && base.Version != path.Base(path.Dir(e.Path)) {
			r.problems.Errorf(e.at, "%s would be a second kernel beside %s, which ostree refuses: change the kernel in the base", e.Path, base.Version)
		}
	case path.Dir(e.Path) == path.Dir(layers.KargsPath) && path.Ext(e.Path) == ".toml":
		if _, err := kargsd.Parse(e.data); err != nil {
			r.problems.Errorf(e.at, "bootc would refuse the image for %s (%v): use kernelArguments", e.Path, err)
		}
	case e.Path == prepareRootPath:
		r.problems.Report(problem.Ostree, e.at, e.Path, "ostree boots by the copy of %s in the initramfs: change it in the base", e.Path)
	case e.Path == accounts.PasswdPath || e.Path == accounts.GroupPath:
		r.problems.Report(problem.Ostree, e.at, e.Path, "bootc wants a sysusers.d line for each account in %s, which hosts edit: use passwd, or a file in /etc/sysusers.d", e.Path)
	}
}
