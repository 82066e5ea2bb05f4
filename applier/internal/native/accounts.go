package native

import (
	"errors"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/layers"
)

// checkAccounts refuses an image whose configs ask for an ID that another account
// has here. It returns the room that giving the image the host's IDs will take.
func (st *staging) checkAccounts() (need layers.Usage, err error) {
	var booted *sysroot.Deployment
	if st.s.booted != nil {
		booted = st.s.booted.Deployment
	} else if st.s.staged != nil {
		if err := etcmerge.KeepSeededIDs(st.Root, st.s.staged.Deployment); err != nil {
			return need, err
		}
	}
	preview, err := etcmerge.PreviewAccounts(st.Root, booted, st.d)
	if err != nil {
		return need, fmt.Errorf("compare the host's accounts with the image's: %w", err)
	}
	for _, warning := range preview.Warnings {
		st.Log.Warnf("%s", warning)
	}
	var refused error
	for _, clash := range preview.Clashes {
		switch {
		case clash.Known || clash.Holder == "":
			st.Log.Warnf("%s; %q keeps the ID %d that it has here, and its files follow it", clash, clash.Name, clash.Gets)
		case clash.Away:
			refused = errors.Join(refused, fmt.Errorf("%s: choose another ID, or, once no file has this one, run `hostlayer-applier gc --rollback` and take %q out of %s",
				clash, clash.Holder, st.Root.StatePath(passwd.LedgerPath)))
		default:
			refused = errors.Join(refused, fmt.Errorf("%s: choose another ID, or give %q another one with %smod", clash, clash.Holder, clash.Kind))
		}
	}
	if refused != nil {
		return need, st.src.Refuse("%w", refused)
	}
	return preview.Needs, nil
}
