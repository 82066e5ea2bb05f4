package config_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/source/kustomize"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

// object has the first line of sections on line 7.
func object(name, sections string) string {
	return "apiVersion: " + spec.APIVersion + "\n" + strings.TrimPrefix(v3(name, sections), "---\n")
}

func oneFile(mode string) string {
	return "storage:\n  files:\n  - path: /a\n    mode: " + mode + "\n    contents: {source: 'data:,a'}"
}

// overlay has base/a.yaml, whose file has its mode on line 10.
func overlay(kustomization string, more folder) folder {
	all := folder{
		"base/kustomization.yaml": "resources: [a.yaml]",
		"base/a.yaml":             object("a", oneFile("0644")),
		"prod/kustomization.yaml": "resources:\n- ../base\n" + kustomization,
	}
	maps.Copy(all, more)
	return all
}

var prod = source.Options{Overlays: []string{"prod"}}

func jsonPatch(operations string) string {
	return "patches:\n- target: {name: a}\n  patch: |\n    " + strings.ReplaceAll(operations, "\n", "\n    ") + "\n"
}

func TestAnOverlayNamesWhatTheUserWrote(t *testing.T) {
	const mode = "/spec/config/storage/files/0/mode"
	wrong := folder{"base/a.yaml": "# one\n---\n" + object("b", "") + "---\n" + object("a", oneFile("644"))}
	for name, c := range map[string]struct {
		files folder
		want  string
	}{
		"base":                  {overlay("", wrong), "base/a.yaml:20: error: a: spec.config.storage.files[0].mode:"},
		"prefix and labels":     {overlay("namePrefix: p-\ncommonLabels: {x: z}", wrong), "base/a.yaml:20: error: p-a:"},
		"after a JSON patch":    {overlay(jsonPatch("- {op: add, path: /spec/config/storage/files/0, value: {path: /z}}"), wrong), "base/a.yaml:20: error*files[1].mode"},
		"renamed":               {overlay(jsonPatch("- {op: replace, path: /metadata/name, value: z}"), wrong), "base/a.yaml:20: error: z:"},
		"inline patch":          {overlay(jsonPatch("- op: replace\n  path: "+mode+"\n  value: 755"), nil), "prod/kustomization.yaml:8: error*mode 755"},
		"patch file":            {overlay("patches: [{path: p.yaml}]", folder{"prod/p.yaml": "\n" + object("a", oneFile("755"))}), "prod/p.yaml:11: error*mode 755"},
		"component":             {overlay("components: [../c]", folder{"c/kustomization.yaml": "kind: Component\n" + jsonPatch("- {op: add, path: /spec/kernelType, value: fast}")}), "c/kustomization.yaml:5: error*kernel type"},
		"octal after JSON":      {overlay(jsonPatch("- {op: add, path: /spec/fips, value: false}"), folder{"base/a.yaml": object("a", oneFile("0420"))}), "base/a.yaml:10: warning*is octal"},
		"syntax":                {overlay("", folder{"base/a.yaml": object("a", "x: %%X%%")}), "base/a.yaml:7: error*placeholder"},
		"no name":               {overlay("", folder{"base/a.yaml": "kind: MachineConfig\nmetadata: {}"}), "base/a.yaml:2: error*needs a name"},
		"wrong kind":            {overlay("kind: kustomization", nil), "prod/kustomization.yaml:3: error*write Kustomization"},
		"missing file":          {overlay("", folder{"base/kustomization.yaml": "resources:\n- a.yaml\n- b.yaml"}), "base/kustomization.yaml:3: error*base/b.yaml does not exist"},
		"unknown field":         {overlay("namePrefx: a", nil), "prod/kustomization.yaml:3: error*namePrefx"},
		"patch with no target":  {overlay("patches: [{path: p.yaml}]", folder{"prod/p.yaml": object("absent", "")}), "prod/p.yaml:3: error*absent"},
		"patch that cannot fit": {overlay(jsonPatch("- op: replace\n  path: /spec/no/such\n  value: 1"), nil), "prod/kustomization.yaml:7: error*/spec/no/such"},
		"outside":               {overlay("- ../b.yaml", folder{"b.yaml": object("b", "")}), "prod/kustomization.yaml:3: error*only files below prod"},
		"no kustomization":      {folder{"prod/a.yaml": object("a", "")}, "prod: error*kustomization.yaml"},
		"no folder":             {folder{}, "prod: error*not a folder"},
	} {
		t.Run(name, func(t *testing.T) {
			_, problems := c.files.read(t, prod)
			wantOnly(t, problems, c.want)
		})
	}
}

func TestAnOverlayIsBuilt(t *testing.T) {
	unit := "systemd:\n  units:\n  - name: a.service\n    contents: |\n      [Unit]"
	all := overlay("- old.yaml\npatches: [{path: p.yaml}]", folder{
		"prod/p.yaml": object("a", unit), "prod/old.yaml": object("old", ""), "prod/unlisted.yaml": "[",
		"test/kustomization.yaml": "resources: [../prod]",
	})
	in, problems := all.read(t, source.Options{Overlays: []string{"prod", "test"}, Exclude: []string{"old.yaml"}})
	wantOnly(t, problems)
	wantSpec(t, in, `file /a 0644 "a"; file /etc/systemd/system/a.service 0644 "[Unit]\n"; unit a.service`)
	if got := in.Spec.Nodes[1].ContentsStart; len(in.Configs) != 1 || got != (spec.TextStart{File: "prod/p.yaml", Line: 11}) {
		t.Errorf("got %v of %v", got, in.Spec.Configs)
	}
}

func TestAnOverlayPatchesButaneAndNotItsOutput(t *testing.T) {
	all := overlay(jsonPatch("- {op: add, path: /spec/kernelArguments, value: [patched]}"), folder{
		"base/a.yaml":   "# Generated by Butane; do not edit\n" + object("a", oneFile("0644")),
		"base/src/a.bu": openshift("a", files("{path: /a, mode: 0644, contents: {local: text}}")),
		"base/src/text": "new",
	})
	for _, from := range []source.Options{{Butane: true}, paths("base/src/a.bu")} {
		from.Overlays = prod.Overlays
		in, problems := all.read(t, from)
		wantOnly(t, problems, "base/a.yaml:2: warning*stale")
		wantSpec(t, in, `file /a 0644 "new"; karg patched`)
		if n := in.Spec.Nodes[0]; n.File != "base/src/a.bu" || n.Line != 4 || n.Field != "storage.files[0]" || n.ContentsStart.File != "base/src/text" {
			t.Errorf("got %+v", n)
		}
	}
}

func TestAnOverlayTakesButaneForOneOfSeveralDocuments(t *testing.T) {
	in, problems := overlay("", folder{
		"base/a.yaml": "# Generated by Butane; do not edit\n" + object("a", oneFile("0644")) + "\n---\n" + object("b", files("{path: /b, mode: 0600}")),
		"base/a.bu":   openshift("a", files("{path: /a, mode: 0644, contents: {inline: new}}")),
	}).read(t, source.Options{Butane: true, Overlays: prod.Overlays})
	wantOnly(t, problems, "base/a.yaml:2: warning*stale")
	wantSpec(t, in, `file /a 0644 "new"; file /b 0600`)
}

func TestAnOverlayFindsTheSourceOfAnOutputWithNoComment(t *testing.T) {
	all := overlay("", folder{"base/src/a.bu": openshift("a", files("{path: /a, mode: 0644, contents: {inline: new}}"))})
	in, problems := all.read(t, source.Options{Butane: true, Overlays: prod.Overlays})
	wantOnly(t, problems, "base/a.yaml:1: warning*stale")
	wantSpec(t, in, `file /a 0644 "new"`)

	in, problems = all.read(t, prod)
	wantOnly(t, problems)
	wantProblem(t, problems, "base/src/a.bu: notice*may be stale")
	wantSpec(t, in, `file /a 0644 "a"`)
}

func TestAnOverlayFetchesAndRunsNothingUnasked(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, object("far", ""))
	}))
	defer server.Close()
	url := server.URL + "/far.yaml"
	transformer := "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {name: t}\npath: " + url
	for _, all := range []folder{
		overlay("- "+url, nil),
		overlay("components: [git::"+server.URL+"/a/b]", nil),
		overlay("patches: [{path: "+url+"}]", nil),
		overlay("patchesStrategicMerge: ["+url+"]", nil),
		overlay("configMapGenerator: [{name: a, files: [key="+url+"]}]", nil),
		overlay("openapi: {path: "+url+"}", nil),
		overlay("transformers: [t]", folder{"prod/t": transformer}),
		overlay("transformers:\n- |\n  "+strings.ReplaceAll(transformer, "\n", "\n  "), nil),
		overlay("", folder{"base/kustomization.yaml": "-> other", "base/other": "Resources: [" + url + "]"}),
	} {
		_, problems := all.read(t, prod)
		wantOnly(t, problems, "error*this is remote")
	}
	tagged := transformer + "\noptions: !a {}"
	indented := "  " + strings.ReplaceAll(tagged, "\n", "\n  ")
	for place, all := range map[string]folder{
		"prod/t:5":             overlay("transformers: [t]", folder{"prod/t": indented}),
		"prod/d/t:5":           overlay("transformers: [d]", folder{"prod/d/kustomization.yaml": "resources: [t]", "prod/d/t": tagged}),
		"kustomization.yaml:9": overlay("Transformers:\n- |\n"+indented, nil),
	} {
		_, problems := all.read(t, prod)
		wantOnly(t, problems, place+": error*the tag !a")
	}
	if requests.Load() > 0 {
		t.Errorf("%d requests were made", requests.Load())
	}

	plugin := overlay("generators: [g.yaml]", folder{
		"prod/g.yaml": "apiVersion: example.com/v1\nkind: Maker\nmetadata:\n  name: g\n  annotations:\n    config.kubernetes.io/function: 'exec: {path: ./make}'",
		"prod/make":   "#!/bin/sh\ncat >/dev/null\ncat <<END\n" + object("made", "") + "END",
	})
	_, problems := plugin.read(t, prod)
	wantOnly(t, problems, "error*needs a plugin")
	_, problems = overlay("helmCharts: [{name: a}]", nil).read(t, prod)
	wantOnly(t, problems, "kustomization.yaml:3: error*needs helm")

	for want, c := range map[string]struct {
		files folder
		allow kustomize.Allow
	}{
		"a far":  {overlay("- "+url, nil), kustomize.Allow{Remote: true}},
		"a made": {plugin, kustomize.Allow{Plugins: true}},
		"a b":    {overlay("- ../b.yaml", folder{"b.yaml": object("b", "")}), kustomize.Allow{Outside: true}},
	} {
		in, problems := c.files.read(t, source.Options{Overlays: prod.Overlays, Allow: c.allow})
		if wantOnly(t, problems); strings.Join(in.Spec.Configs, " ") != want {
			t.Errorf("got %v, want %s", in.Spec.Configs, want)
		}
	}
}

func TestOverlayLimits(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 40 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	// Each level doubles the objects.
	diamonds := folder{"prod/kustomization.yaml": "resources: [../0]", "40/kustomization.yaml": "resources: [a.yaml]", "40/a.yaml": object("a", "")}
	for i := range 40 {
		diamonds[fmt.Sprint(i, "/kustomization.yaml")] = fmt.Sprintf("resources: [../l%d, ../r%[1]d]", i)
		for _, side := range []string{"l", "r"} {
			diamonds[fmt.Sprint(side, i, "/kustomization.yaml")] = fmt.Sprintf("namePrefix: %s\nresources: [../%d]", side, i+1)
		}
	}
	for want, all := range map[string]folder{
		"prod: *than the limit":               diamonds,
		"a.yaml*aliases expand":               overlay("", folder{"base/a.yaml": object("a", "") + laughs}),
		"kustomization.yaml:5*aliases expand": overlay(jsonPatch(laughs), nil),
		"more objects":                        overlay("", folder{"base/a.yaml": strings.Repeat("---\nkind: A\n", kustomize.MaxObjects+1)}),
		"more files":                          overlay("crds: ["+strings.Repeat("e,", kustomize.MaxReads)+"]", folder{"prod/e": "{}"}),
	} {
		_, problems := all.read(t, prod)
		wantOnly(t, problems, "error*"+want)
	}
}

// kustomize follows an alias into its own anchor until the stack overflows.
func TestNoOtherFaultHidesAnEndlessAlias(t *testing.T) {
	const endless = "kind: A\nmetadata: &m {name: a, b: *m}\n"
	resource := func(text string) folder { return overlay("", folder{"base/a.yaml": text}) }
	transformer := "transformers:\n- |\n  apiVersion: builtin\n  kind: PatchTransformer\n  metadata: {name: t}\n  patch: " + strconv.Quote(endless)
	for name, c := range map[string]struct {
		files folder
		place string
	}{
		"as a key":              {resource("kind: A\nmetadata: &m {name: a, *m}"), "a.yaml:2"},
		"as an explicit key":    {resource("kind: A\nmetadata: &m {name: a, ?*m}"), "a.yaml:2"},
		"after a tag":           {resource("x: !a b\n" + endless), "a.yaml:3"},
		"after a broken end":    {resource("kind: B\n...\n[\n---\n" + endless), "a.yaml:6"},
		"in an inline patch":    {overlay(jsonPatch("x: !a b\n"+endless), nil), "kustomization.yaml:5"},
		"in inline transformer": {overlay(transformer, nil), "kustomization.yaml:8"},
	} {
		t.Run(name, func(t *testing.T) {
			_, problems := c.files.read(t, prod)
			wantOnly(t, problems, c.place+": error*limit of")
		})
	}

	// A file that a generator only copies need not be YAML that hostlayer can read.
	_, problems := overlay("configMapGenerator: [{name: c, files: [c.yaml]}]", folder{"prod/c.yaml": "a: &a !Ref b\nc: *a\napiVersion: builtin\nd: {{ e }}"}).read(t, prod)
	if problems.Count(problem.Error) > 0 {
		t.Error(problems.All())
	}
}

// FuzzOverlay checks that each problem has a file, and that each path has a line in one.
func FuzzOverlay(f *testing.F) {
	f.Add("namePrefix: p-\npatches: [{path: p.yaml}]", object("a", oneFile("755")))
	f.Add(jsonPatch("- {op: copy, from: /spec/config/storage/files/0, path: /spec/config/storage/files/-}"), "")
	f.Add("- p.yaml\nlabels: [{pairs: {a: b}}]", "kind: List\nitems: [{kind: A, metadata: &m {name: a}, spec: *m}]")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, kustomization, file string) {
		overlay(kustomization, folder{"prod/p.yaml": "\n" + file}).write(t, dir)
		problems := &problem.List{}
		in := loadFrom(t, source.Options{Overlays: []string{dir + "/prod"}}, config.Options{Offline: true}, problems)
		for _, p := range problems.All() {
			if p.Severity == problem.Error && !strings.HasPrefix(p.File, dir) {
				t.Errorf("no file: %s", p)
			}
		}
		for _, n := range in.Spec.Nodes {
			if n.Line == 0 || !strings.HasPrefix(n.File, dir) {
				t.Errorf("%s is at %+v", n.Path, n.Place)
			}
		}
	})
}
