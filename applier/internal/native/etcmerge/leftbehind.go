package etcmerge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// markLeft is for a host that goes from booted to the /etc that d has already. It may not stop that.
func markLeft(root *sysroot.Root, booted, d *sysroot.Deployment, log *notice.Log) {
	_ = root.SetLeft(d.Number, false)
	if booted == nil || booted.Number == d.Number {
		return
	}
	if err := root.SetLeft(booted.Number, true); err != nil {
		log.Warnf("the local changes in %s will go with that deployment: %v", layerfs.Upper(root, booted), err)
	} else if root.Left(booted.Number) {
		WarnOfAccounts(root, booted, d, log)
	}
}

// SaveLeftBehind keeps copies of the local changes that only d has, if the host went back from d.
func SaveLeftBehind(root *sysroot.Root, d, booted *sysroot.Deployment, log *notice.Log) error {
	if !root.Left(d.Number) {
		return nil
	}
	paths, err := LeftBehind(root, d, booted)
	then := layerfs.Host(root, d)
	for _, name := range paths {
		node, failure := tree.Lookup(then, name)
		var kept string
		if node.Type != layers.TypeDir && failure == nil {
			kept, failure = backup.Keep(root.StatePath("/var"), name, then)
		}
		if kept != "" {
			log.Warnf("deployment %d was rolled back from, and its local %q is saved as %q", d.Number, name, kept)
		}
		err = cmp.Or(err, failure)
	}
	if err != nil {
		return err
	}
	return root.SetLeft(d.Number, false)
}

// WarnOfAccounts says which changes to accounts are undone by going from d back to older.
func WarnOfAccounts(root *sysroot.Root, d, older *sysroot.Deployment, log *notice.Log) {
	var users, passwords [2]*accounts.Table
	for i, d := range []*sysroot.Deployment{d, older} {
		system := layerfs.Host(root, d)
		passwd, errPasswd := tree.Read(system, accounts.PasswdPath)
		shadow, errShadow := tree.Read(system, accounts.ShadowPath)
		if errors.Join(errPasswd, tree.IgnoreMissing(errShadow)) != nil {
			return
		}
		users[i], passwords[i] = accounts.Parse(passwd), accounts.Parse(shadow)
	}
	var changes []string
	for _, row := range slices.Concat(users[0].Rows(), users[1].Rows()) {
		name := row[accounts.Name]
		_, now := users[0].Get(name)
		_, then := users[1].Get(name)
		hashNow, _ := passwords[0].Get(name)
		hashThen, _ := passwords[1].Get(name)
		switch {
		case !now:
			changes = append(changes, fmt.Sprintf("the deleted user %q is back", name))
		case !then:
			changes = append(changes, fmt.Sprintf("the user %q is gone", name))
		case hashNow.Field(accounts.Password) != hashThen.Field(accounts.Password):
			changes = append(changes, fmt.Sprintf("%q has the old password again", name))
		}
	}
	if slices.Sort(changes); len(changes) > 0 {
		log.Warnf("deployment %d has the accounts that it had when it last ran, and later updates keep those: %s", older.Number, strings.Join(slices.Compact(changes), ", "))
	}
}
