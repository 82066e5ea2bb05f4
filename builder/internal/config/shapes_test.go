package config_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestShapesGiveOneResult(t *testing.T) {
	clean := v3("a", files(`{path: /a, mode: 420, contents: {source: "data:;base64,aGk="}}`)+"\nsystemd:\n  units:\n  - name: a.service\n    enabled: true\n    contents: |\n      #é😀")
	bare := `{"ignition": {"version": "3.4.0"},
	"storage": {"files": [{"path": "\/a", "mode": 420, "contents": {"source": "data:,hi"}}]},
	"systemd": {"units": [{"name": "a.service", "enabled": true, "contents": "#\u00e9\ud83d\ude00\n"}]}}`
	object := `{"kind": "MachineConfig", "spec": {"config": ` + bare + `, "extensions": null}}`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	testkit.Must(t, err)
	want := describe(mustLoad(t, clean, config.Options{}).Spec)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\ufeff" + clean,
		"UTF-16":          utf16,
		"0644":            strings.Replace(clean, "420", "0644", 1),
		"0o644":           strings.Replace(clean, "420", "0o644", 1),
		"quoted 0644":     strings.Replace(clean, "420", `"0644"`, 1),
		"yes":             strings.Replace(clean, "true", "yes", 1),
		"unpadded":        strings.Replace(clean, "aGk=", "aGk", 1),
		"other documents": "---\n---\nkind: Namespace\n" + clean + "---\n# end\n",
		"oc get":          strings.Replace(clean, "metadata: {", "status: {}\nmetadata: {uid: x, generation: 1, managedFields: [{fieldsV1: {}}], ", 1),
		"List":            "kind: List\nitems:\n- " + strings.ReplaceAll(clean[4:], "\n", "\n  "),
		"JSON":            object,
		"JSON with BOM":   "\ufeff" + object,
		"JSON stream":     `{"kind": "Namespace"}` + "\n" + object,
		"JSON array":      "[" + object + "]",
		"typed list":      `{"kind": "MachineConfigList", "items": [{"spec": {"config": ` + bare + `}}]}`,
		"bare Ignition":   bare,
	} {
		t.Run(name, func(t *testing.T) {
			in, problems := load(t, text, config.Options{})
			if got := describe(in.Spec); got != want || problems.Count(problem.Error)+problems.Count(problem.Warning) > 0 {
				t.Errorf("got  %s\nwant %s\n%s", got, want, report(problems))
			}
		})
	}
}

func TestSelection(t *testing.T) {
	input := machineConfig("99-w", "worker", "{}") + machineConfig("100-w", "worker", "{}") +
		machineConfig("00-i", "infra", "{}") + machineConfig("00-m", "master", "{}") + machineConfig("broken", "other", "fips: maybe")
	pool := func(selector string) string {
		return "---\nkind: MachineConfigPool\nmetadata: {name: p}\nspec: {machineConfigSelector: " + strings.ReplaceAll(selector, "ROLE", spec.RoleLabel) + "}\n"
	}
	for _, c := range []struct{ pool, document, want string }{
		{"worker", "", "100-w 99-w"},
		{"infra", "", "100-w 99-w 00-i"},
		{"master", "", "00-m"},
		{"p", pool("{matchLabels: {ROLE: infra}}"), "00-i"},
		{"p", pool("{matchExpressions: [{key: ROLE, operator: In, values: [master, infra]}]}"), "00-i 00-m"},
		{"p", pool("{matchExpressions: [{key: ROLE, operator: Exists}, {key: x, operator: DoesNotExist}, {key: ROLE, operator: NotIn, values: [worker, other]}]}"), "00-i 00-m"},
	} {
		in := mustLoad(t, input+c.document, config.Options{Pool: c.pool})
		if !slices.Equal(in.Spec.Configs, strings.Fields(c.want)) || in.Pool != c.pool || in.Configs[0].Name != in.Spec.Configs[0] {
			t.Errorf("pool %s %s: got %v, want %s", c.pool, c.document, in.Spec.Configs, c.want)
		}
	}
	_, problems := load(t, input, config.Options{Pool: "infra"})
	wantProblem(t, problems, "notice*left out*00-m (master), broken (other)")
	for document, want := range map[string]string{
		pool("{}"):                       "error*no selector",
		pool("{matchLabels: {ROLE: x}}"): "error*no MachineConfig belongs",
		pool("{matchExpressions: [{key: a, operator: Is}]}"): "error*not an operator",
		"":                                     "warning*spelling of a pool's name",
		"---\nkind: MachineConfig\nspec: {}\n": "warning*no role",
	} {
		_, problems := load(t, input+document, config.Options{Pool: "p"})
		wantProblem(t, problems, want)
	}
}
