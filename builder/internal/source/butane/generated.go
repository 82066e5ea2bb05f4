package butane

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// add puts what the key at from stands for below the user's own entries, which override it.
func add(config, from document.Cursor, generated types.Config) {
	data, err := json.Marshal(generated)
	if err != nil {
		from.Errorf("%v", err)
		return
	}
	for _, parsed := range document.Parse(from.Place.File, data, from.Problems) {
		prune(parsed.Node, from)
		for _, top := range parsed.Children {
			config.Set(top.Key, overlay(top, config.At(top.Key)))
		}
	}
}

// prune drops the empty values that Ignition's types are full of, and gives the rest a place.
func prune(n *document.Node, from document.Cursor) {
	if n.Key != "storage" && n.Key != "systemd" {
		madeFrom(from, n)
	}
	n.Line = from.Place.Line
	n.Children = slices.DeleteFunc(n.Children, (*document.Node).Empty)
	for _, child := range n.Children {
		prune(child, from)
	}
}

// overlay merges the user's value over a generated one, as Ignition merges configs.
func overlay(generated *document.Node, own document.Cursor) *document.Node {
	switch {
	case own.Is(document.Null):
		return generated
	case own.Is(document.Map) && generated.Is(document.Map):
		for _, child := range generated.Children {
			own.Set(child.Key, overlay(child, own.At(child.Key)))
		}
	case own.Is(document.List) && generated.Is(document.List):
		var merged []*document.Node
		for _, item := range own.Items() {
			if item.Origin == nil {
				keepField(item) // Its index is about to change.
			}
		}
		for _, item := range generated.Children {
			id := identity(own.Key, item)
			if i := slices.IndexFunc(own.Children, func(n *document.Node) bool { return identity(own.Key, n) == id }); i >= 0 && id != "" {
				item = overlay(item, own.Index(i))
				own.Children = slices.Delete(own.Children, i, i+1)
			}
			merged = append(merged, item)
		}
		own.Children = append(merged, own.Children...)
	}
	return own.Node
}

// identity returns what makes two items of a list the same one, or "" where all are kept.
func identity(list string, item *document.Node) string {
	switch list {
	case "disks", "filesystems":
		return item.Get("device").Value()
	case "partitions":
		if number, _ := item.Get("number").Int(); number != 0 {
			return ""
		}
		return item.Get("label").Value()
	case "devices":
		return item.Text
	}
	return cmp.Or(item.Get("name").Value(), item.Get("url").Value(), item.Get("path").Value())
}
