// Package sysroot is the on-disk format of a native host. Init uses it, so it
// stays clear of the containers libraries.
//
// This is host format 1. Each of hostlayer's JSON files has a format field, and a program
// refuses a higher one than it knows, naming the file. The last field, checksum, is the
// SHA-256 sum of the text before it, and most records have a second copy, NAME.copy; release
// 0.1 writes neither. Below hostlayer/ on the physical root, which a running host has at
// /sysroot, and for root alone:
//
//   - host.json: the host's own kernel arguments, and whether it has a boot loader.
//   - booted: a symlink whose text is the number of the deployment that was activated last.
//   - baseline.json: what worked before the last update, and the images that get one more
//     try.
//   - history.json, last-upgrade.json: the last 100 moves, and as many digests that the host
//     has left or was rolled back from; how the last upgrade ended.
//   - download.json: the manifest and config of a downloaded image, and a hash of the policy
//     that accepted it.
//   - deployments/N/pinned, deployments/N/kargs.json: the mark of a pin; the host's own
//     kernel arguments, where that deployment has others than host.json.
//   - failures.json: the last 100 images that failed to boot, with their causes.
//   - damage.json: what the last verify --deep found, for status.
//   - aside/: what repair or gc took away and could not tell to be worthless. Nothing
//     removes it.
//   - machine-id: the ID for the first activation; empty on a generic disk.
//   - stamp: an empty file whose time is the last that was given to files.
//   - reserve/: room for a full disk.
//   - storage/: a containers/storage overlay store. A layer is overlay/DIFFID/diff, with no
//     parent.
//   - storage/overlay/DIFFID/implied.json: the directories for which that layer has no
//     entry, if any.
//   - storage/overlay/DIFFID/owned.json: a cache of that layer's paths that are not root's
//     alone.
//   - storage/verified/DIFFID: the mark of a layer that is checked and synced.
//   - deployments/N/deployment.json: image, digest, layers, kernel and kernel arguments. The
//     first activation may add owners/ to the layers.
//   - deployments/N/owners/: the layer of paths whose owners have other IDs on this host, if
//     there are any.
//   - deployments/N/own-files.json: the sums of owners/ and derived/.
//   - deployments/N/entry, booted: symlinks: the version of its boot entry, which tells a
//     lost entry from a removed one; a booted link for a rollback on a full disk.
//   - deployments/N/init: the program that the boot entry starts.
//   - deployments/N/etc/: the upper directory of /etc, from the first activation on.
//   - deployments/N/derived/etc/: derived files, between the image's /etc and the upper
//     directory. incomplete beside it says that a tool failed.
//   - deployments/N/etc.abandoned/: the /etc of an earlier try that never became healthy.
//   - deployments/N/healthy, failure: the mark of a passed health check, one byte long from
//     a rollback until the changes left behind are saved; the cause of a failed one.
//   - deployments/N/gave-up, reboots: marks that keep a failing deployment from rebooting
//     for ever.
//   - deployments/N/l/, top/, work/, root/, spare: what mounting needs, so that a boot
//     creates nothing.
//   - var/: the state directories: var/var, var/home and so on.
//   - var/var/lib/hostlayer/state-files.json: the ledger of state files.
//   - var/var/lib/hostlayer/ids.json: the ledger of IDs that the host has given out.
//   - var/var/lib/hostlayer/base-paths.json: the paths that bases have offered in the state
//     directories, which tells a new one from a deleted one.
//   - var/var/lib/hostlayer/saved/: local copies, by their paths; .1, .2 where a name is
//     taken. Nothing removes them. A directory is filled as .unfinished, and then renamed.
//   - no-bootloader/: the entries of a host that was installed with --no-bootloader.
//
// On the boot partition:
//
//   - loader/entries/hostlayer-VERSION-N[+LEFT-DONE].conf: the entry of deployment N. The
//     highest version with tries left boots.
//   - hostlayer/kernel-*/: a kernel and its initramfs, shared by the deployments that have
//     the same.
//   - hostlayer/reserve: room for a rollback's entry.
//
// The roles are stored nowhere. Staged is the highest entry above the booted one that has
// tries left, and rollback the highest other one that has the mark healthy.
package sysroot
