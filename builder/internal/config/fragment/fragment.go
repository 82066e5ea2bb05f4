// Package fragment reads the Ignition configs of one MachineConfig into
// Ignition's own types: upgraded, validated, and with their sources decoded.
//
// Every spec is bound straight into the types of 3.5, which hold them all, and then goes
// through Ignition's validators. Its parser is not used, since that stops at the first wrong
// type and knows no YAML lines. Tests compare the two.
package fragment

import (
	"context"
	"regexp"
	"slices"
	"strings"

	ignition "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// maxReferences bounds the configs that one MachineConfig may merge or be
// replaced by, at any depth. It also ends cycles.
const maxReferences = 100

// bytesPerMark is about the memory that one parsed value takes.
const bytesPerMark = 256

// Fragment is one Ignition config. Its lists keep the document's indexes, and
// an entry that is to be left out has an empty path or name.
type Fragment struct {
	// Config has the types of spec 3.5, which hold every 3.x config: later specs
	// only add fields, and 3.6 adds none.
	Config types.Config
	At     document.Cursor
	// Sources has an element for the Source of each resource that is set.
	Sources Sources
}

var knownVersion = regexp.MustCompile(`^(2\.[0-4]|3\.[0-6])\.0$`)

// Read returns the config at the cursor and those that it refers to, in merge order.
func Read(ctx context.Context, at document.Cursor, fetcher *fetch.Fetcher) []*Fragment {
	r := references{fetcher: fetcher, sources: Sources{}}
	return r.read(ctx, at, types.Ignition{})
}

// references follows ignition.config.merge and replace.
type references struct {
	fetcher *fetch.Fetcher
	sources Sources
	count   int
}

func (r *references) read(ctx context.Context, at document.Cursor, inherited types.Ignition) []*Fragment {
	if at.Empty() {
		return nil
	}
	c := checker{version: readVersion(at), fetcher: r.fetcher, sources: r.sources, versionKey: "ignition.version"}
	if version := at.Get("ignition", "version"); version != nil && version.Origin != nil && version.Origin.Renamed {
		c.versionKey = version.Origin.Field
	}
	if c.legacy() {
		upgradeFrom2(at)
	} else {
		dropLeftovers(at)
	}
	fragment := &Fragment{At: at, Sources: r.sources}
	config := &fragment.Config
	document.Bind(config, at, c.check)

	refers := config.Ignition.Config
	config.Ignition.Config = types.IgnitionConfig{}
	replaced := refers.Replace.Source != nil && *refers.Replace.Source != ""
	if !replaced && len(refers.Merge) == 0 {
		return []*Fragment{fragment}
	}
	settings := ignition.Merge(types.Config{Ignition: inherited}, types.Config{Ignition: config.Ignition}).Ignition
	if replaced {
		if len(refers.Merge) > 0 || slices.ContainsFunc(at.Children, isContent) {
			at.At("ignition", "config", "replace").Warnf("this discards the rest of the config; use merge to keep it")
		}
		return r.follow(ctx, refers.Replace, settings)
	}
	fragments := []*Fragment{fragment}
	for _, reference := range refers.Merge {
		fragments = append(fragments, r.follow(ctx, reference, settings)...)
	}
	return fragments
}

func isContent(section *document.Node) bool {
	return !strings.EqualFold(section.Key, "ignition") && !section.Empty()
}

func (r *references) follow(ctx context.Context, reference types.Resource, settings types.Ignition) []*Fragment {
	source := r.sources[reference.Source]
	if source == nil {
		return nil
	}
	at, start := source.at, source.start
	if r.count++; r.count > maxReferences {
		if r.count == maxReferences+1 {
			at.Place.Field, _, _ = strings.Cut(at.Place.Field, ">")
			at.Errorf("more configs are referred to than the limit of %d; check for one that refers to itself", maxReferences)
		}
		return nil
	}
	r.sources.Download(ctx, r.fetcher, settings, []types.Resource{reference})
	if !source.ready {
		return nil
	}
	if err := r.fetcher.Spend(int64(document.Marks(source.bytes)) * bytesPerMark); err != nil {
		at.Errorf("%v", err)
		return nil
	}
	var problems problem.List
	documents := document.Parse("", source.bytes, &problems)
	for _, p := range problems.All() {
		line := p.Line
		p.Place, p.Message = at.Place, "in the config that this refers to: "+p.Message
		if start.Line > 0 {
			p.File, p.Line = start.File, start.Line+max(line, 1)-1
		}
		at.Problems.Add(p)
	}
	if len(documents) != 1 || documents[0].Get("ignition") == nil {
		at.Errorf("this does not hold one Ignition config; point it at JSON with an ignition.version")
		return nil
	}
	at.Node = documents[0].Node
	if start.Line > 0 {
		at.Shift(start.Line - 1)
		at.Place.File, at.Place.Line = start.File, at.Line
	} else {
		at.MoveTo(at.Place.Line)
	}
	at.Place.Field += ">config"
	return r.read(ctx, at, settings)
}

// readVersion falls back on the newest spec after an error, so that the rest is checked too.
func readVersion(config document.Cursor) string {
	const fix = "write one from 2.0.0 to 2.4.0 or from 3.0.0 to 3.6.0, such as 3.5.0"
	at := config.At("ignition", "version")
	version := strings.TrimSpace(at.Value())
	switch found := document.Variable(version); {
	case knownVersion.MatchString(version):
		return version
	case !config.Is(document.Map):
	case found != "":
		at.RefusePlaceholder(found)
	case version == "":
		at.Errorf("the Ignition version is missing; %s", fix)
	default:
		at.Errorf("%q is not a supported Ignition version; %s", version, fix)
	}
	if strings.HasPrefix(version, "2.") {
		return "2.4.0"
	}
	return "3.6.0"
}
