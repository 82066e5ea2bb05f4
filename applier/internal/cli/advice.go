package cli

import (
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/install"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/ostree"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/command"
)

const runRepair = ": run `hostlayer-applier repair`"

// advice names the flag that helps with an error.
var advice = command.Advice{
	command.On(update.ErrFailedBefore, "%s\napply a fixed image, or try it again with --force"),
	command.On(update.ErrDrifted, "%s\n`hostlayer-applier verify` shows how, and `verify --restore` undoes it (`repair` does where a stored layer is damaged); --force applies the image anyway"),
	command.On(update.ErrDriftUnknown, "%s (--force skips the check)"),
	command.On(update.ErrHasBootloader, "%s: leave out --no-bootloader"),
	command.On(update.ErrNoDownloads, "%s: leave out --download-only; --dry-run makes the checks"),
	command.On(update.ErrEntryLost, "%s"+runRepair),
	command.On(update.ErrForceFileStuck, "%s: remove it, and pass --force"),
	command.On(backend.ErrBadSettings, "%s\nfix that in the configs; if the file is meant for a newer applier, `apply --force` goes on"),
	command.On(backend.ErrNoKernel, "%s (a host that is installed with --no-bootloader needs none)"),
	command.On(native.ErrInstalled, "%s, or install into an empty --sysroot"),
	command.On(native.ErrForeignEntries, "%s: name this host's boot partition with --boot, or an empty one"),
	command.On(activate.ErrIncomplete, "%s"+runRepair),
	command.On(drift.ErrInLayer, "%s"+runRepair),
	command.On(backend.ErrDamaged, "%s"+runRepair),
	command.OnType(func(_ *host.DamageError, text string) string { return text + runRepair }),
	command.On(native.ErrNoSource, "%s; name an image that has the layer with `repair --from`, or update the host"),
	command.On(native.ErrBootNotMounted, "%s: mount it there, or name it with --boot"),
	command.On(store.ErrNotRoot, "%s: run the command with sudo, or for a scratch --sysroot inside `unshare -rm`"),
	command.On(ostree.ErrRegistryOptions, "%s\nbootc and rpm-ostree take neither --tls-verify nor --cert-dir: set the registry up in /etc/containers"),
	command.On(tool.ErrArgumentOrder, "%s\n--force takes bootc's order"),
	command.On(install.ErrNoBootloader, "%.0s--disk makes a disk that boots: leave out --no-bootloader, or use --sysroot"),
	command.On(install.ErrNotRealRoot, "--disk %s"),
	command.On(install.ErrOwnArgument, "--disk %s: remove it from --karg"),
	command.On(install.ErrNoProgram, "--disk %s"),
	command.On(install.ErrNoPath, "--disk is empty: %s"),
	command.On(install.ErrNotADisk, "%s, or use --sysroot for a directory"),
	command.On(install.ErrPartition, "%s, or mount your own filesystems and use --sysroot"),
	command.On(install.ErrDeviceSize, "--size is for a file, and %s: leave the flag out"),
	command.On(install.ErrTooSmall, "%s: give a larger --size"),
	command.On(install.ErrInUse, "%s; --wipe does not override that"),
	command.On(install.ErrHoldsData, "%s, or destroy all of it with --wipe"),
	command.On(install.ErrHalfWritten, "%s: run the command again with --wipe"),
	command.OnType(func(err *backend.DigestError, text string) string {
		return fmt.Sprintf("%s, and --expect-digest asks for %s: check the tag, or name the image by its digest", text, err.Want)
	}),
	command.OnType(func(_ *backend.ManagedError, text string) string {
		return text + ": apply the MachineConfig from `hostlayer build --machineconfig-out` to the cluster"
	}),
	command.OnType(func(err *native.NoEntriesError, text string) string {
		if text += ": mount the boot partition there, or name it with --boot"; err.NeverBooted {
			text += "; if an install was cut off, run it again"
		} else {
			text += "; if it was made anew, `hostlayer-applier repair` fills it"
		}
		return text
	}),
	command.OnType(adviseOnSpace),
}

func adviseOnSpace(err *backend.SpaceError, text string) string {
	gc, frees := "gc", err.GCFrees
	if err.HasRollback {
		gc, frees = "gc --rollback", err.RollbackFrees
	}
	switch {
	case err.OwnReserve != "":
		return fmt.Sprintf("%s\nfree some space, as with `hostlayer-applier %s`, or lower the reserve with --min-free; %s", text, gc, err.OwnReserve)
	case err.GCFrees != "":
		text += fmt.Sprintf("\n`hostlayer-applier gc` would free %s\n`hostlayer-applier gc --rollback` would free %s", err.GCFrees, frees)
	}
	if len(err.Pinned) > 0 && err.PinsFree != "nothing" {
		text += "\nthe pinned deployments hold " + err.PinsFree
		for _, n := range err.Pinned {
			text += fmt.Sprintf("\n`hostlayer-applier unpin %d` lets deployment %d go", n, n)
		}
	}
	return text + "\nfree some space, or lower the reserve with --min-free"
}
