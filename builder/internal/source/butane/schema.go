package butane

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// dialect is one stable version of one variant.
type dialect struct {
	variant string
	minor   int
	// level is the minor version of the fcos spec that has the same keys.
	level int
}

// ignitionVersions has the Ignition spec of each level.
var ignitionVersions = []string{"3.0.0", "3.1.0", "3.2.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0", "3.6.0"}

var dialects = sync.OnceValue(func() (all []dialect) {
	for minor := range ignitionVersions {
		all = append(all, dialect{"fcos", minor, minor})
	}
	for _, run := range []struct{ first, last, level int }{{8, 13, 3}, {14, 18, 5}, {19, 22, 6}} {
		for minor := run.first; minor <= run.last; minor++ {
			all = append(all, dialect{"openshift", minor, run.level})
		}
	}
	return all
})

func (d dialect) openshift() bool { return d.variant == "openshift" }

func (d dialect) version() string {
	if d.openshift() {
		return "4." + strconv.Itoa(d.minor) + ".0"
	}
	return "1." + strconv.Itoa(d.minor) + ".0"
}

func readDialect(at document.Cursor) (found dialect, ok bool) {
	variant, version := strings.TrimSpace(at.Get("variant").Value()), strings.TrimSpace(at.Get("version").Value())
	var first, last dialect
	for _, d := range dialects() {
		if d.variant != variant {
			continue
		}
		if d.version() == version {
			return d, true
		}
		if last = d; first.variant == "" {
			first = d
		}
	}
	switch {
	case refusePlaceholder(at.At("variant")), refusePlaceholder(at.At("version")):
	case variant == "":
		at.At("variant").Errorf("the variant is missing; start the file with variant: openshift or variant: fcos, and a version")
	case first.variant == "":
		at.At("variant").Errorf("the variant %q is not supported; write openshift or fcos", variant)
	default:
		at.At("version").Errorf("%q is not a stable version of the variant %s; write one from %s to %s", version, variant, first.version(), last.version())
	}
	return found, false
}

func refusePlaceholder(at document.Cursor) bool {
	found := document.Variable(at.Value())
	if found != "" {
		at.RefusePlaceholder(found)
	}
	return found != ""
}

// schema has the keys of a map, or of the maps in a list.
type schema map[string]key

type key struct {
	// since is the first level that has the key.
	since int
	// below is nil for a scalar, a list of them, or a map with any keys.
	below schema
}

// with returns s and further keys that hold scalars, which came at that level.
func (s schema) with(since int, names string) schema {
	all := schema{}
	maps.Copy(all, s)
	for name := range strings.FieldsSeq(names) {
		all[name] = key{since: since}
	}
	return all
}

func scalars(names string) schema { return schema{}.with(0, names) }

// schemas has the top of each variant.
var schemas = sync.OnceValue(func() map[string]schema {
	fetched := schema{"verification": {0, scalars("hash")}, "http_headers": {1, scalars("name value")}}.with(0, "source")
	reference := fetched.with(1, "inline local compression")
	resource := reference.with(0, "inline compression")
	owner := scalars("id name")
	node := schema{"user": {0, owner}, "group": {0, owner}}.with(0, "path overwrite")
	file := node.with(0, "mode")
	file["contents"], file["append"] = key{0, resource}, key{0, resource}
	tang, cex := scalars("url thumbprint").with(5, "advertisement"), scalars("enabled")
	text := scalars("name contents").with(5, "contents_local")
	unit := text.with(0, "enabled mask")
	unit["dropins"] = key{0, text}

	fcos := schema{
		"ignition": {0, schema{
			"config":   {0, schema{"merge": {0, reference}, "replace": {0, reference}}},
			"timeouts": {0, scalars("http_response_headers http_total")},
			"security": {0, schema{"tls": {0, schema{"certificate_authorities": {0, reference}}}}},
			"proxy":    {1, scalars("http_proxy https_proxy no_proxy")},
		}},
		"storage": {0, schema{
			"files":       {0, file},
			"directories": {0, node.with(0, "mode")},
			"links":       {0, node.with(0, "target hard")},
			"trees":       {1, schema{"user": {7, owner}, "group": {7, owner}}.with(0, "local path").with(7, "file_mode dir_mode")},
			"disks": {0, schema{
				"partitions": {0, scalars("label number size_mib start_mib type_guid guid wipe_partition_entry should_exist").with(2, "resize")},
			}.with(0, "device wipe_table")},
			"raid":        {0, scalars("name level devices spares options")},
			"filesystems": {0, scalars("device format path wipe_filesystem label uuid options").with(1, "mount_options with_mount_unit")},
			"luks": {2, schema{
				"key_file": {0, resource},
				"clevis":   {0, schema{"tang": {0, tang}, "custom": {0, scalars("pin config needs_network")}}.with(0, "tpm2 threshold")},
				"cex":      {6, cex},
			}.with(0, "name device label uuid options wipe_volume").with(5, "discard open_options")},
		}},
		"systemd": {0, schema{"units": {0, unit}}},
		"passwd": {0, schema{
			"users": {0, scalars("name password_hash ssh_authorized_keys uid gecos home_dir no_create_home primary_group groups no_user_group no_log_init shell system").
				with(2, "should_exist").with(5, "ssh_authorized_keys_local")},
			"groups": {0, scalars("name gid password_hash system").with(2, "should_exist")},
		}},
		"boot_device": {3, schema{
			"luks":   {0, schema{"tang": {0, tang}, "cex": {6, cex}}.with(0, "tpm2 threshold").with(5, "discard").with(6, "device")},
			"mirror": {0, scalars("devices")},
		}.with(0, "layout")},
		"grub": {5, schema{"users": {0, scalars("name password_hash")}}},
	}.with(0, "variant version")
	openshift := maps.Clone(fcos)
	openshift["metadata"] = key{0, scalars("name labels")}
	openshift["openshift"] = key{0, scalars("kernel_type kernel_arguments extensions fips")}
	fcos["kernel_arguments"] = key{4, scalars("should_exist should_not_exist")}
	return map[string]schema{"fcos": fcos, "openshift": openshift}
})

// ignitionKey spells a key as Ignition does.
func ignitionKey(name string) string {
	words := strings.Split(strings.Replace(name, "_mib", "MiB", 1), "_")
	for i, word := range words[1:] {
		words[i+1] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, "")
}

// rename gives each key Ignition's spelling, and removes those that the dialect lacks.
// Values of the wrong type stay, for the reader of Ignition to report.
func (t *translator) rename(at document.Cursor, keys schema) {
	for _, item := range at.Items() {
		t.rename(item, keys)
	}
	if !at.Is(document.Map) {
		return
	}
	kept := at.Children[:0]
	for _, child := range at.Children {
		k, known := keys[child.Key]
		if !known {
			t.unknownKey(at.Field(child), keys, at.Place.Field)
			continue
		}
		if k.since > t.level {
			t.newerKey(at.Field(child), k.since)
			continue
		}
		if k.below != nil {
			t.rename(at.Field(child), k.below)
		}
		if strings.Contains(child.Key, "_") {
			keepField(at.Field(child))
			child.Key = ignitionKey(child.Key)
		}
		kept = append(kept, child)
	}
	at.Children = kept
}

func (t *translator) newerKey(at document.Cursor, since int) {
	report := at.Errorf
	if at.Empty() {
		report = at.Warnf
	}
	all := dialects()
	if i := slices.IndexFunc(all, func(d dialect) bool { return d.variant == t.variant && d.level >= since }); i >= 0 {
		report("version %s has no such key, so its value would be lost; raise the version to %s", t.version(), all[i].version())
	} else {
		report("no stable version of the variant %s has this key, so its value would be lost; remove it", t.variant)
	}
}

// optional has the keys whose default is usable, so that losing one draws only a warning.
var optional = scalars("mode user group overwrite verification name path id")

func (t *translator) unknownKey(at document.Cursor, keys schema, parent string) {
	meant, hint := document.Suggest(at.Key, slices.Sorted(maps.Keys(keys)))
	matters := func(name string) bool {
		_, harmless := optional[name]
		return !harmless && (schemas()["fcos"].has(name) || schemas()["openshift"].has(name))
	}
	_, takesSource := keys["source"]
	home := schemas()[t.variant].find(at.Key)
	if below := keys.find(at.Key); below != "" {
		home = strings.TrimPrefix(parent+"."+below, ".")
	}
	switch {
	case strings.ContainsRune(at.Key, '\u00a0'):
		at.Errorf("the key has a no-break space, which YAML does not take for indentation; type plain spaces instead")
	case at.Empty():
		at.Warnf("unknown key, with no value; %s", hint)
	case strings.HasPrefix(at.Key, "x-"), strings.HasPrefix(at.Key, "."), strings.HasPrefix(at.Key, "_"): // Such keys hold anchors.
		at.Warnf("unknown key, ignored; %s", hint)
	case matters(at.Key) && home == "":
		at.Errorf("the variant %s has no such key, so its value would be lost; remove it, or change the variant", t.variant)
	case matters(at.Key):
		at.Errorf("%q is at the wrong depth, and would be lost; it belongs at a place such as %s", at.Key, home)
	case matters(meant), meant == "" && takesSource && home == "", at.Find(func(n *document.Node) bool { return matters(n.Key) }) != nil:
		at.Errorf("unknown key, whose content would be lost; %s", hint)
	default:
		at.Warnf("unknown key, ignored; %s", hint)
	}
}

func (s schema) has(name string) bool {
	for other, k := range s {
		if other == name || k.below.has(name) {
			return true
		}
	}
	return false
}

// find returns the shortest path of a key with that name, or "".
func (s schema) find(name string) (path string) {
	if _, found := s[name]; found {
		return name
	}
	// Of paths that are equally short, the last names the usual place: contents before append, storage before ignition.
	for _, other := range slices.Backward(slices.Sorted(maps.Keys(s))) {
		if below := s[other].below.find(name); below != "" && (path == "" || strings.Count(below, ".")+1 < strings.Count(path, ".")) {
			path = other + "." + below
		}
	}
	return path
}
