// Package native is the backend of a host that hostlayer-init boots. No method
// undoes anything: each works out its next step from what is on disk.
//
// # What a crash leaves
//
// The steps of an install or an apply. Until the rename, the next boot starts the old
// deployment, or for an install none.
//
//   - Remove the force file: it is used up.
//   - Check drift, signature policy, architecture and format: nothing.
//   - Collect garbage and check the space: less garbage.
//   - Pull, sync, then mark each finished layer: marked layers, which the next apply keeps,
//     and unmarked ones, which it pulls again.
//   - Write the deployment and mount it on trial, then copy the kernel: garbage, with no
//     boot entry.
//   - Sync, then rename the boot entry into place: the entry, whole or absent. This is the
//     commit.
//   - Remove the staged deployment that this one replaces: garbage.
//
// The first activation, which a soft reboot is too:
//
//   - Build the new /etc beside its place, and the re-owned paths; sync; record the IDs; add
//     that layer to deployment.json; rename /etc. That leaves all of it, or work that is
//     done again. The old /etc is only read.
//   - Enter the state files in the ledger, then write and remove them: each file old or new,
//     and a ledger that knows both, so that either deployment can boot next.
//   - Record the deployment as booted: the old or the new record.
//
// A directory that is new in the base, and the layer of derived files, each appear whole, by
// a rename. A fallback leaves the former in place.
//
// A live switch writes what a first activation does, and the rest is mounts. A write to /etc
// while that is carried over makes it start again. The entry keeps its three tries until the
// health check has passed, so a crash leads to a trial boot. A failed check marks the entry
// bad before the files go back.
//
// The other commands:
//
//   - A rollback adds a higher entry for the older deployment, then removes its former one.
//     It is staged or not, perhaps with two entries.
//   - A collection removes entries, then kernels, deployments and layers, and a layer loses
//     its mark before its files. Every entry that is left boots.
//   - A repair goes through records, layers and deployments, and last the loader, kernels
//     and entries. Fetched bytes are verified and synced before a file is written, so there
//     is no new damage.
//   - A restore saves the local copy, then replaces the path. Each saved copy is whole. A
//     local directory where a file belongs may be partly removed, once it is saved.
package native
