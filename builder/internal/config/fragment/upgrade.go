package fragment

import (
	"path"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// upgradeFrom2 rewrites a config of spec 2.0 to 2.4 as 3.x. It works on the
// document, so that every value keeps its line and every list its order. What
// has the wrong type stays as it is, for the reader of 3.x to report.
func upgradeFrom2(config document.Cursor) {
	if references := config.Get("ignition", "config"); references.Get("merge") == nil {
		if appended := references.Remove("append"); appended != nil {
			references.Set("merge", appended)
		}
	}
	dropNetworkd(config)
	upgradeStorage(config.At("storage"))
	for _, unit := range config.At("systemd", "units").Items() {
		upgradeUnit(unit)
	}
	for _, user := range config.At("passwd", "users").Items() {
		lift(user, "create")
	}
}

// dropLeftovers reports and removes the keys of 2.x that often stay behind in a 3.x config.
func dropLeftovers(config document.Cursor) {
	if at := config.At("networkd"); at.Node != nil && at.Empty() {
		at.Warnf("Ignition 3 has no networkd section; remove it")
	}
	dropNetworkd(config)
	for _, list := range nodeLists {
		for _, entry := range config.At("storage", list).Items() {
			if entry.Get("filesystem") != nil {
				entry.At("filesystem").Warnf("this key of Ignition 2 is ignored, and the path is taken from the root; remove it")
				entry.Remove("filesystem")
			}
		}
	}
	for _, file := range config.At("storage", "files").Items() {
		at := file.At("append")
		switch appends, isBool := at.Bool(); {
		case !isBool:
			continue
		case appends:
			at.Errorf("in Ignition 3 this is a list; move the source from contents to append: [{source: ...}]")
		default:
			at.Warnf("this value of Ignition 2 is ignored; remove the key")
		}
		file.Remove("append")
	}
	for _, unit := range config.At("systemd", "units").Items() {
		if unit.Get("enable") == nil {
			continue
		}
		at := unit.At("enable")
		if enable, _ := unit.Remove("enable").Bool(); enable && unit.Get("enabled").Is(document.Null) {
			at.Errorf("Ignition 3 has no such key, so the unit would not be enabled; did you mean \"enabled\"?")
		} else {
			at.Warnf("this key of Ignition 2 is ignored; did you mean \"enabled\"?")
		}
	}
}

var nodeLists = []string{"files", "directories", "links"}

func dropNetworkd(config document.Cursor) {
	if at := config.At("networkd"); !config.Remove("networkd").Empty() {
		at.Errorf("networkd units are not supported; declare them in storage.files, below /etc/systemd/network")
	}
}

func upgradeStorage(storage document.Cursor) {
	declared := map[string]bool{}
	for _, filesystem := range storage.At("filesystems").Items() {
		declared[filesystem.Remove("name").Value()] = true
		upgradeFilesystem(filesystem)
	}
	for _, disk := range storage.At("disks").Items() {
		for _, partition := range disk.At("partitions").Items() {
			upgradePartition(partition)
		}
	}
	for _, list := range nodeLists {
		for _, entry := range storage.At(list).Items() {
			upgradeNode(entry, declared)
		}
	}
	for _, file := range storage.At("files").Items() {
		if file.Is(document.Map) && !file.Empty() {
			upgradeFile(file)
		}
	}
}

func upgradeNode(entry document.Cursor, declared map[string]bool) {
	at := entry.At("filesystem")
	switch name := entry.Remove("filesystem").Value(); {
	case name == "" || name == "root":
	case declared[name]:
		at.Errorf("an image holds only the root filesystem, not %q; write filesystem: root and the full path", name)
	default:
		at.Warnf("no filesystem %q is declared, so the path is taken from the root; write filesystem: root", name)
	}
	if name := entry.Get("path"); path.IsAbs(name.Value()) {
		name.Text = path.Clean(name.Text)
	}
}

func upgradeFile(file document.Cursor) {
	appends, isBool := file.Get("append").Bool()
	if isBool {
		file.Remove("append")
	}
	if appends {
		if overwrite, _ := file.Get("overwrite").Bool(); overwrite {
			file.At("overwrite").Errorf("a file cannot be both appended to and overwritten; remove one of the two")
		}
		list := &document.Node{Kind: document.List}
		if contents := file.Remove("contents"); !contents.Empty() {
			list.Children = append(list.Children, contents)
		}
		file.Set("append", list)
		file.Set("overwrite", &document.Node{Kind: document.Plain, Text: "false"})
		return
	}
	if !file.Get("append").Empty() {
		return // The list form of 3.x, which keeps its meaning.
	}
	if file.Get("overwrite").Is(document.Null) {
		file.Set("overwrite", &document.Node{Kind: document.Plain, Text: "true"})
	}
	// In 2.x a file with no source is empty, whatever was there before.
	if file.Get("contents").Empty() {
		file.Set("contents", &document.Node{Kind: document.Map})
	}
	if contents := file.Get("contents"); contents.Is(document.Map) && contents.Get("source").Is(document.Null) {
		name := file.Get("path").Value()
		file.Problems.Report(problem.FileEmptied, file.Place, name, "%s has no source, so spec 2 makes it an empty file; add the contents, or source: \"data:,\" if that is meant", name)
		contents.Set("source", &document.Node{Kind: document.Quoted})
	}
}

func upgradeFilesystem(filesystem document.Cursor) {
	lift(filesystem, "mount")
	lift(filesystem, "create")
	if force := filesystem.Remove("force"); force != nil {
		filesystem.Set("wipeFilesystem", force)
	}
}

func upgradePartition(partition document.Cursor) {
	for _, key := range []string{"size", "start"} {
		at := partition.At(key)
		if sectors := partition.Remove(key).Value(); sectors != "" && sectors != "0" {
			at.Errorf("a count of sectors depends on the disk; give %sMiB instead", key)
		}
	}
}

// upgradeUnit unsets what 2.x cannot tell from absent: false and empty values.
func upgradeUnit(unit document.Cursor) {
	if enable, isBool := unit.Get("enable").Bool(); isBool || unit.Get("enable").Empty() {
		if old := unit.Remove("enable"); enable && unit.Get("enabled").Is(document.Null) {
			unit.Set("enabled", old)
		}
	}
	if mask, isBool := unit.Get("mask").Bool(); isBool && !mask {
		unit.Remove("mask")
	}
	dropEmptyContents(unit)
	for _, dropin := range unit.At("dropins").Items() {
		dropEmptyContents(dropin)
	}
}

func dropEmptyContents(entry document.Cursor) {
	if entry.Get("contents").Empty() {
		entry.Remove("contents")
	}
}

// lift moves the keys of an inner map up into its parent.
func lift(parent document.Cursor, key string) {
	if inner := parent.Get(key); !inner.Is(document.Map) && !inner.Empty() {
		return
	}
	at := parent.At(key)
	if parent.Remove(key) == nil {
		return
	}
	outer := map[string]bool{}
	for _, child := range parent.Children {
		outer[child.Key] = true
	}
	for _, child := range at.Children {
		if outer[child.Key] {
			at.Field(child).Errorf("this is also set outside %q; remove one of the two", key)
			continue
		}
		parent.Children = append(parent.Children, child)
	}
}
