// Package butane translates Butane configs of the variants openshift and fcos
// into MachineConfigs and Ignition configs. It rewrites the document in place,
// so that messages about the result name the line and key that the user wrote.
//
// Butane itself ships only as part of a newer Ignition, so it is not linked. `make
// test-butane` compares this package with its recorded results.
package butane

import (
	"bytes"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

type translator struct {
	dialect
	files *Files
}

// Translate returns a MachineConfig or an Ignition config, and false for an
// unknown variant or version. What it reports as an error it leaves out.
func Translate(at document.Cursor, files *Files) (document.Cursor, bool) {
	d, ok := readDialect(at)
	if !ok {
		return at, false
	}
	t := translator{d, files}
	version := at.At("version")
	if name := at.Get("metadata", "name").Value(); d.openshift() && len(name) < 256 {
		at.Place.Config = name
	}
	t.rename(at, schemas()[d.variant])
	at.Remove("variant")
	at.Remove("version")

	t.embedAll(at)
	t.addTrees(at.At("storage"))
	t.addMountUnits(at)
	t.addBootDevice(at)
	t.addGrubUsers(at)
	if ignition := section(at, "ignition", document.Map); ignition != nil {
		ignition.Set("version", madeFrom(version, text(ignitionVersions[d.level])))
	}
	if d.openshift() {
		t.wrap(at)
	}
	at.Place.Config = ""
	return at, true
}

// wrap turns an Ignition config with the sections metadata and openshift into a MachineConfig.
func (t *translator) wrap(at document.Cursor) {
	if at.Get("metadata", "name").Empty() {
		at.At("metadata", "name").Errorf("the name is missing; add metadata.name")
	}
	if at.Get("metadata", "labels", spec.RoleLabel).Empty() {
		at.At("metadata", "labels").Errorf("the role is missing; add the label %s", spec.RoleLabel)
	}
	settings := at.At("openshift")
	if fips, _ := settings.Get("fips").Bool(); fips && t.minor < 20 {
		addFIPSCipher(at)
	}
	body := &document.Node{Kind: document.Map}
	if isMap(settings) {
		body = settings.Node
	}
	at.Remove("openshift")
	metadata := at.Remove("metadata")
	body.Origin = &document.Origin{Field: "openshift", Renamed: true}
	body.Set("config", &document.Node{Kind: document.Map, Line: at.Line, Children: at.Children, Origin: &document.Origin{Renamed: true}})
	at.Children = nil
	at.Set("apiVersion", text(spec.APIVersion))
	at.Set("kind", text("MachineConfig"))
	if metadata != nil {
		at.Set("metadata", metadata)
	}
	at.Set("spec", body)
}

// embedAll puts inline text and local files where Ignition has them.
func (t *translator) embedAll(at document.Cursor) {
	t.embed(at.At("ignition", "config", "replace"))
	for _, list := range []document.Cursor{at.At("ignition", "config", "merge"), at.At("ignition", "security", "tls", "certificateAuthorities")} {
		for _, resource := range list.Items() {
			t.embed(resource)
		}
	}
	for _, file := range at.At("storage", "files").Items() {
		t.embed(file.At("contents"))
		if file.Get("append") == nil {
			continue
		}
		for _, resource := range file.At("append").Items() {
			t.embed(resource)
		}
	}
	for _, volume := range at.At("storage", "luks").Items() {
		t.embed(volume.At("keyFile"))
	}
	for _, unit := range at.At("systemd", "units").Items() {
		t.embedUnitText(unit)
		for _, dropin := range unit.At("dropins").Items() {
			t.embedUnitText(dropin)
		}
	}
	for _, user := range at.At("passwd", "users").Items() {
		t.embedKeys(user)
	}
}

func (t *translator) embed(resource document.Cursor) {
	inline, local := take(resource, "inline"), take(resource, "local")
	at := inline
	if at.Node == nil {
		at = local
	}
	switch {
	case at.Node == nil:
	case !resource.Get("source").Is(document.Null), inline.Node != nil && local.Node != nil:
		at.Errorf("only one of source, inline and local can give the contents; remove the others")
	case !isText(at):
	case inline.Node != nil:
		at.SuspectMarker()
		source := madeFrom(at, text(dataURL([]byte(at.Text))))
		source.Origin.Embedded, source.TextLine = true, at.TextLine
		if at.TextLine == 0 && !strings.Contains(strings.TrimSuffix(at.Text, "\n"), "\n") {
			source.TextLine = int32(at.Line)
		}
		resource.Set("source", source)
	default:
		if name, data, ok := t.files.read(at); ok {
			resource.Set("source", embedded(at, name, data))
		} else {
			// These would be reported as well, for want of a source.
			resource.Remove("verification")
			resource.Remove("compression")
		}
	}
}

func (t *translator) embedUnitText(entry document.Cursor) {
	at := take(entry, "contentsLocal")
	switch {
	case at.Node == nil || !isText(at) || at.Text == "":
	case !entry.Get("contents").Is(document.Null):
		at.Errorf("only one of contents and contents_local can give the text; remove the other")
	default:
		name, data, ok := t.files.read(at)
		if ok && (!utf8.Valid(data) || strings.Contains(string(data), "\x00")) {
			at.Errorf("%s is not UTF-8 text, which is all that systemd reads; save it as UTF-8", name)
		} else if ok {
			entry.Set("contents", inFile(at, name, 1, string(data)))
		}
	}
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (t *translator) embedKeys(user document.Cursor) {
	list := take(user, "sshAuthorizedKeysLocal")
	if !isList(list) {
		return
	}
	keys := section(user, "sshAuthorizedKeys", document.List)
	if keys == nil {
		user.At("sshAuthorizedKeys").Errorf("this must be a list; start each item with \"- \"")
		return
	}
	for _, at := range list.Items() {
		if !isText(at) {
			continue
		}
		name, data, ok := t.files.read(at)
		decoded, _, err := document.UTF8(data)
		if ok && err != nil {
			at.Errorf("%s is not UTF-8 text; name the .pub file of a key", name)
			continue
		}
		if ok && len(bytes.TrimSpace(decoded)) == 0 {
			at.Warnf("%s has no key, so it lets nobody in; copy the .pub file again", name)
		}
		number := 0
		for line := range strings.SplitSeq(lineEnds.Replace(string(decoded)), "\n") {
			if number++; line == "" {
				continue
			}
			if strings.Contains(line, "PRIVATE KEY-----") {
				at.Errorf("%s is a private key, which must stay out of an image; name its .pub file", name)
				break
			}
			if !t.files.count(at) {
				return
			}
			keys.Children = append(keys.Children, inFile(at, name, number, line))
		}
	}
}

func dataURL(data []byte) string { return "data:;base64," + base64.StdEncoding.EncodeToString(data) }

func text(value string) *document.Node { return &document.Node{Kind: document.Quoted, Text: value} }

// madeFrom lets messages about a new node name the place that it stands for.
func madeFrom(at document.Cursor, n *document.Node) *document.Node {
	n.Line, n.Origin = at.Place.Line, &document.Origin{Field: at.Place.Field, Renamed: true}
	return n
}

// keepField lets messages go on naming a node as they do now.
func keepField(at document.Cursor) { madeFrom(at, at.Node) }

// inFile returns a node for text that starts on a line of the local file that at names.
func inFile(at document.Cursor, name string, line int, value string) *document.Node {
	n := madeFrom(at, text(value))
	n.Origin.File, n.Line, n.TextLine = name, line, int32(line)
	return n
}

// embedded returns the source for the contents of a local file.
func embedded(at document.Cursor, name string, data []byte) *document.Node {
	n := inFile(at, name, 1, dataURL(data))
	n.Origin.Embedded = true
	return n
}

// take removes a key that Ignition does not have. The cursor has no node if it has no value.
func take(parent document.Cursor, key string) (at document.Cursor) {
	if parent.Get(key) == nil {
		return at
	}
	if at = parent.At(key); parent.Remove(key).Is(document.Null) {
		at.Node = nil
	}
	return at
}

// section returns a map's child of that kind, which it adds if need be. It
// returns nil where the user wrote something else, which Ignition's reader reports.
func section(parent document.Cursor, key string, kind document.Kind) *document.Node {
	child := parent.Get(key)
	if parent.Is(document.Map) && !child.Is(kind) && child.Empty() {
		child = &document.Node{Kind: kind}
		parent.Set(key, child)
	}
	if !child.Is(kind) {
		return nil
	}
	return child
}

func isText(at document.Cursor) bool {
	ok := !at.Is(document.Map) && !at.Is(document.List)
	if !ok {
		at.Errorf("this must be text; put it in quotes, or in a | block")
	}
	return ok
}

func isList(at document.Cursor) bool {
	if !at.Is(document.List) && !at.Empty() {
		at.Errorf("this must be a list; start each item with \"- \"")
	}
	return at.Is(document.List)
}

func isMap(at document.Cursor) bool {
	if !at.Is(document.Map) && !at.Empty() {
		at.Errorf("this must be a map; indent its keys below it, without \"- \"")
	}
	return at.Is(document.Map)
}
