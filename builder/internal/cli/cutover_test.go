package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const roleLabel = "machineconfiguration.openshift.io/role"

// mc returns a worker's config on one line. ignition and spec are keys in flow style.
func mc(name, ignition string, spec ...string) string {
	return fmt.Sprintf("{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfig, metadata: {name: %s, labels: {%s: worker}}, spec: {config: {ignition: {version: 3.4.0}, %s}, %s}}",
		name, roleLabel, ignition, strings.Join(spec, ", "))
}

func inRole(role, config string) string {
	return strings.Replace(config, "role: worker", "role: "+role, 1)
}

func withMeta(keys, config string) string {
	return strings.Replace(config, "metadata: {", "metadata: {"+keys+", ", 1)
}

func operators(config string) string {
	return withMeta("ownerReferences: [{kind: ControllerConfig, name: main}]", config)
}

func generated(pool string, spec ...string) string {
	return inRole(pool, withMeta("annotations: {io.hostlayer.generated: '1'}", mc("99-"+pool+"-hostlayer", "", append(spec, "osImageURL: registry.example.com/os:1")...)))
}

func renderedFor(release, name, ignition string) string {
	const prefix = "machineconfiguration.openshift.io/"
	return strings.Replace(mc("rendered-worker-"+name, ignition), "labels: {"+roleLabel+": worker}",
		"annotations: {"+prefix+"generated-by-controller-version: abc, "+prefix+"release-image-version: "+release+"}", 1)
}

func poolOf(name string, spec ...string) string {
	return fmt.Sprintf("{kind: MachineConfigPool, metadata: {name: %s}, spec: {machineConfigSelector: {matchExpressions: [{key: %s, operator: In, values: [worker, %[1]s]}]}, %[3]s}}",
		name, roleLabel, strings.Join(spec, ", "))
}

func fileAt(path, text string) string {
	return fmt.Sprintf("storage: {files: [{path: %s, mode: 0600, contents: {source: 'data:,%s'}}]}", path, text)
}

func keysOf(user string) string {
	return "passwd: {users: [{name: " + user + ", sshAuthorizedKeys: ['ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBgJ8zQvO9dDk1Cv7pM2yWq0uXl5nR3tHs6eFa4bYc7Z']}]}"
}

// exported returns a List as oc prints it.
func exported(t *testing.T, asJSON bool, objects ...string) string {
	var list any
	testkit.Must(t, yaml.Unmarshal([]byte("{apiVersion: v1, kind: List, metadata: {resourceVersion: ''}, items: ["+strings.Join(objects, ", ")+"]}"), &list))
	if asJSON {
		data, err := json.MarshalIndent(list, "", "    ")
		testkit.Must(t, err)
		return string(data) + "\n"
	}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	testkit.Must(t, encoder.Encode(list))
	return out.String()
}

func saved(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "cluster.yaml")
	testkit.Must(t, os.WriteFile(name, []byte(text), 0o644))
	return name
}

func stream(configs ...string) string { return "---\n" + strings.Join(configs, "\n---\n") }

// outline leaves out the prose of a cut-over, and the template that every cluster here has.
func outline(c *mco.Cutover) string {
	var parts []string
	for _, name := range c.Delete {
		parts = append(parts, "delete "+name)
	}
	for _, kept := range c.Keep {
		if kept.Name != "00-worker" {
			parts = append(parts, map[bool]string{false: "keep ", true: "apply "}[kept.Apply]+kept.Name)
		}
	}
	for _, d := range c.Differences {
		parts = append(parts, fmt.Sprintf("%s: %s %s", d.Pool, d.Change, d.Name))
	}
	for _, r := range c.Refusals {
		parts = append(parts, r.Pool+": refused")
	}
	return strings.Join(parts, "; ")
}

var template = operators(mc("00-worker", `systemd: {units: [{name: theirs.service, enabled: true, contents: "[Service]\nExecStart=/bin/true\n", dropins: [{name: a.conf, contents: "# a"}]}]}, `+fileAt("/etc/theirs", "theirs")))

func TestCutovers(t *testing.T) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte("a"))
	testkit.Must(t, writer.Close())
	type list = []string
	var (
		a        = mc("50-a", fileAt("/etc/a", "a"))
		args     = mc("05-args", "", "kernelArguments: [hugepagesz=1G, hugepages=4]")
		disks    = mc("60-disks", "storage: {disks: [{device: /dev/sdb}]}", "kernelArguments: [quiet]")
		dirs     = mc("60-dirs", "storage: {directories: [{path: /etc/d}]}")
		link     = mc("60-link", "storage: {links: [{path: /etc/l, target: /etc/a}]}")
		tuned    = operators(mc("50-tuned", "", "kernelArguments: [hugepagesz=2M, hugepages=9]"))
		layered  = mc("50-layered", "", "osImageURL: registry.example.com/own:1")
		instance = mc("60-on", "systemd: {units: [{name: own@a.service, enabled: true}]}")
		unitText = `systemd: {units: [{name: own.service, contents: "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"}]}`
	)
	for name, c := range map[string]struct {
		// both is in the input and in the cluster. With neither it nor cluster, there is no --cluster.
		both, input, cluster, flags list
		want                        string
		code                        int
		says                        list
	}{
		"all is baked": {both: list{a, args, mc("70-unit", unitText), mc("99-ssh", keysOf("core"))}, cluster: list{mc("80-other", fileAt("/etc/o", "o"))},
			want: "delete 05-args; delete 50-a; delete 70-unit; delete 99-ssh; keep 80-other", says: list{"safe to delete: 05-args 50-a", "80-other: the input lacks it"}},
		"another encoding is no difference": {input: list{a}, want: "delete 50-a", cluster: list{
			mc("50-a", "storage: {files: [{path: /etc/a, mode: 384, user: {name: root}, contents: {compression: gzip, source: 'data:;base64,"+base64.StdEncoding.EncodeToString(packed.Bytes())+"'}}]}")}},
		"the repository is behind": {input: list{a}, cluster: list{mc("50-a", fileAt("/etc/b", "b")+", systemd: {units: [{name: b.service, enabled: true}]}", "kernelArguments: [quiet]")},
			want: "delete 50-a; worker: added /etc/a; worker: removed /etc/b; worker: removed b.service; worker: removed quiet", code: 2},
		"contents and mode": {input: list{strings.Replace(mc("50-a", fileAt("/etc/a", "new")), "0600", "0644", 1)}, cluster: list{a},
			want: "delete 50-a; worker: changed /etc/a", code: 2, says: list{"(contents, mode 0600 => 0644)", "delete, if the differences are meant: 50-a"}},
		"a later update": {input: list{a, args}, cluster: list{generated("worker", "kernelArguments: [hugepagesz=1G]")}, want: "worker: added hugepages=4"},

		"what cannot be removed stays": {both: list{a, disks, dirs, link, mc("60-kargs", "kernelArguments: {shouldExist: [x]}"), mc("60-luks", "storage: {luks: [{name: root, device: /dev/sda}]}")},
			want: "delete 50-a; delete 60-link; keep 60-dirs; keep 60-disks; keep 60-kargs; keep 60-luks"},
		"links go all or none": {both: list{link}, cluster: list{mc("61-link", "storage: {links: [{path: /etc/m, target: /etc/a}]}")}, want: "keep 60-link; keep 61-link"},
		"a config that stays is edited": {input: list{strings.Replace(dirs, "/etc/d", "/etc/e", 1), a}, cluster: list{dirs, a},
			want: "apply 60-dirs; worker: removed /etc/d; worker: added /etc/e; worker: refused", code: 2, says: list{"storage.directories would change", "safe to delete: (none)"}},
		"disks that the cluster lacks": {both: list{a}, input: list{disks}, want: "worker: added quiet", code: 2, says: list{"cannot set up disks"}},
		"no cluster": {input: list{a, dirs, disks}, flags: list{"--provisioning"}, want: "delete 50-a; keep 60-dirs; keep 60-disks",
			says: list{"it must stay in the cluster, since the MCO refuses the removal of its storage.disks", "--keep-in-cluster 60-dirs"}},
		"kept by name":         {input: list{a, disks}, flags: list{"--keep-in-cluster", "60-*"}, want: "delete 50-a; keep 60-disks"},
		"an operator's config": {input: list{a, tuned}, want: "delete 50-a; keep 50-tuned", says: list{"keep it in the input"}},

		"arguments reorder":    {both: list{args}, cluster: list{tuned}, want: "delete 05-args; keep 50-tuned; worker: changed hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=9", code: 2, says: list{"give --keep-in-cluster 05-args"}},
		"and keep their order": {both: list{args}, cluster: list{tuned}, flags: list{"--keep-in-cluster", "05-args"}, want: "keep 05-args; keep 50-tuned"},
		"the loser of a path still loses": {both: list{mc("05-own", fileAt("/etc/containers/registries.conf", "own"))}, cluster: list{operators(mc("99-worker-generated-registries", fileAt("/etc/containers/registries.conf", "theirs")))},
			want: "delete 05-own; keep 99-worker-generated-registries"},
		"the winner still wins":  {both: list{mc("50-own", fileAt("/etc/theirs", "own")+", systemd: {units: [{name: theirs.service, enabled: false}]}")}, want: "delete 50-own"},
		"the winner flips":       {both: list{mc("99-zz", fileAt("/etc/a", "own"))}, cluster: list{mc("99-z", fileAt("/etc/a", "a"))}, want: "delete 99-zz; keep 99-z; worker: changed /etc/a", code: 2},
		"a user other than core": {both: list{a, mc("10-user", keysOf("admin"))}, cluster: list{mc("99-ssh", keysOf("core"))}, want: "delete 50-a; keep 10-user; keep 99-ssh"},
		"a new user":             {both: list{a}, input: list{mc("10-user", keysOf("admin"))}, want: "worker: added user admin; worker: refused", code: 2},
		"fips":                   {input: list{a}, cluster: list{mc("50-a", fileAt("/etc/a", "a"), "fips: true")}, want: "worker: refused", code: 2, says: list{"fips would change"}},
		"another image wins":     {both: list{a}, cluster: list{mc("99-z", "", "osImageURL: registry.example.com/other:1")}, want: "keep 99-z; worker: removed /etc/a; worker: refused", code: 2},

		"a kept image wins":        {input: list{a, strings.Replace(layered, "50-", "os-", 1)}, flags: list{"--keep-in-cluster", "os-*"}, want: "keep os-layered; worker: refused", code: 2},
		"the pool's image is lost": {both: list{a}, cluster: list{layered}, want: "delete 50-a; keep 50-layered; worker: removed osImageURL", code: 2},
		"or is the base":           {both: list{layered}, want: "delete 50-layered"},

		"a template that the MCO enables": {both: list{mc("50-own", strings.Replace(unitText, "own.", "own@.", 1))}, cluster: list{instance},
			want: "delete 50-own; keep 60-on", says: list{"own@.service, so it goes into"}},
		"an instance of the MCO's template": {both: list{instance}, cluster: list{mc("50-own", strings.Replace(unitText, "own.", "own@.", 1))},
			want: "delete 60-on; keep 50-own", says: list{"own@a.service, so its state goes into"}},
		"a unit that the MCO has as a file": {both: list{instance}, cluster: list{mc("50-own", fileAt("/etc/systemd/system/own@.service", "%23"))},
			want: "delete 60-on; keep 50-own", says: list{"own@a.service, so its state goes into"}},
		"append to a path of some platforms": {input: list{mc("50-x", "storage: {files: [{path: /etc/dnsmasq.conf, append: [{source: 'data:,x'}]}]}")},
			want: "delete 50-x", says: list{"/etc/dnsmasq.conf is baked"}},

		"a custom pool with no cluster": {input: list{args, inRole("infra", a)}, flags: list{"--pool", "infra"}, want: "delete 50-a; keep 05-args"},
		"another pool keeps another version": {input: list{mc("50-a", fileAt("/etc/a", "new"))}, both: list{inRole("infra", mc("50-b", ""))}, cluster: list{a, poolOf("infra")},
			flags: list{"--pool", "infra"}, want: "delete 50-b; keep 50-a", code: 2, says: list{"hides the image's"}},
		"a config changes its role": {input: list{inRole("infra", a)}, cluster: list{a, poolOf("infra")}, flags: list{"--pool", "infra", "--keep-in-cluster", "50-a"},
			want: "apply 50-a; worker: removed /etc/a", code: 2},
		"a pool inherits":          {both: list{a, args}, cluster: list{poolOf("infra"), inRole("infra", mc("10-infra", fileAt("/etc/a", "infra")))}, want: "delete 05-args; delete 50-a", says: list{"pause: infra worker"}},
		"a custom pool goes first": {both: list{args, inRole("infra", a)}, cluster: list{poolOf("infra")}, flags: list{"--pool", "infra"}, want: "delete 50-a; keep 05-args", says: list{"the pool worker has it too"}},
		"a custom pool goes second": {both: list{inRole("infra", a)}, input: list{args}, cluster: list{poolOf("infra"), generated("worker", "kernelArguments: [hugepagesz=1G, hugepages=4]")},
			flags: list{"--pool", "infra"}, want: "delete 50-a; keep 99-worker-hostlayer"},
		"and forgets the workers' configs": {both: list{inRole("infra", a)}, cluster: list{poolOf("infra"), generated("worker")},
			flags: list{"--pool", "infra"}, want: "delete 50-a; keep 99-worker-hostlayer", code: 2, says: list{"would lose all that is baked"}},

		"a stream":              {both: list{a}, cluster: list{poolOf("infra", "osImageStream: {name: rhel-10}")}, want: "infra: refused", code: 2},
		"a stream in the input": {input: list{a, poolOf("worker", "osImageStream: {name: rhel-10}")}, want: "worker: refused", code: 2},
		"wasm on 4.21":          {both: list{mc("50-w", "", "extensions: [wasm]")}, cluster: list{renderedFor("4.21.3", "a", "")}, want: "delete 50-w", says: list{"from OpenShift 4.22 on"}},
		"wasm on 4.22":          {both: list{mc("50-w", "", "extensions: [wasm]")}, cluster: list{renderedFor("4.22.0-rc.1", "a", ""), renderedFor("4.9.1", "b", "")}, want: "worker: refused", code: 2},
		"kernel-devel":          {input: list{mc("50-k", "", "extensions: [kernel-devel]", "kernelType: realtime")}, want: "worker: refused", code: 2},
		"a file where the MCO has a drop-in": {input: list{mc("50-own", strings.Replace(fileAt("/etc/systemd/system/theirs.service.d/a.conf", "%23"), "0600", "0644", 1))}, cluster: list{generated("worker")},
			want: "worker: changed /etc/systemd/system/theirs.service.d/a.conf"},
		"a drop-in where the MCO has a file": {input: list{mc("50-own", "systemd: {units: [{name: b.service, dropins: [{name: a.conf, contents: '#'}]}]}")},
			cluster: list{generated("worker"), mc("10-file", fileAt("/etc/systemd/system/b.service.d/a.conf", "%23%23"))}, want: "keep 10-file; worker: changed /etc/systemd/system/b.service.d/a.conf"},
		"the MCO follows no reference": {both: list{strings.Replace(mc("50-ref", ""), "3.4.0", "3.4.0, config: {merge: [{source: 'data:;base64,"+
			base64.StdEncoding.EncodeToString([]byte(`{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/etc/r", "contents": {"source": "data:,r"}}]}}`))+"'}]}", 1)},
			want: "delete 50-ref; worker: added /etc/r", code: 2, says: list{"does not take ignition.config.merge"}},
		"no way back": {input: list{strings.Replace(mc("50-x", "storage: {links: [{path: /etc/l, target: /etc/x}], files: [{path: /etc/x, mode: 02755, append: [{source: 'data:,x'}]}, {path: /etc/y}]}"), "3.4.0", "3.6.0", 1)},
			want: "delete 50-x", says: list{"does not take spec 3.6.0, storage.links, append, special mode bits, a file with no source [mco-no-return]"}},
		"a config returns": {input: list{a}, cluster: list{generated("worker")}, flags: list{"--keep-in-cluster", "*"}, want: "apply 50-a; worker: added /etc/a"},
		"or cannot": {input: list{strings.Replace(a, "3.4.0", "3.6.0", 1)}, cluster: list{generated("worker")}, flags: list{"--keep-in-cluster", "*"},
			want: "apply 50-a; worker: added /etc/a; worker: refused", code: 2, says: list{"50-a has spec 3.6.0"}},
		"a pool has its own image": {both: list{a}, cluster: list{poolOf("infra"), generated("infra")}, want: "delete 50-a", says: list{"the pool infra has an image of its own"}},
		"an emptied file":          {input: list{strings.Replace(mc("50-x", "storage: {files: [{path: /etc/x, filesystem: root}]}"), "3.4.0", "2.2.0", 1)}, want: "delete 50-x", says: list{"[file-emptied]"}},
		"a file that goes to the MCO is still checked": {input: list{strings.Replace(mc("50-x", fileAt("/etc/NetworkManager/system-connections/a.nmconnection", "%5Bconnection%5D")), "0600", "0644", 1)},
			want: "delete 50-x", code: 2, says: list{"a new node may need", "[file-mode]"}},
	} {
		t.Run(name, func(t *testing.T) {
			flags := append(list{"lint", "--strict", "--json", "--machineconfig", "-"}, c.flags...)
			if objects := slices.Concat(c.both, c.cluster); objects != nil {
				flags = append(flags, "--cluster", saved(t, exported(t, false, append(objects, template, poolOf("worker"))...)))
			}
			result := run(t, stream(slices.Concat(c.both, c.input)...), flags...).Want(t, c.code, c.says...)
			if got := decode[lintResult](t, result).Cutovers; len(got) != 1 || outline(got[0]) != c.want {
				t.Errorf("want %s\n%s%s", c.want, result.Stderr, result.Stdout)
			}
		})
	}
}

func TestARefusalHasThePlaceOfItsCause(t *testing.T) {
	a, z, fips := mc("50-a", fileAt("/etc/a", "a")), mc("90-z", fileAt("/etc/z", "z")), mc("80-x", "", "fips: true")
	dirs := func(name, path string) string { return mc(name, "storage: {directories: [{path: "+path+"}]}") }
	type list = []string
	for name, c := range map[string]struct {
		input, cluster list
		// inCluster is true if the cause is the cluster's osImageURL config, and not the input's 80-x.
		inCluster bool
	}{
		"fips comes":         {input: list{fips}},
		"fips goes":          {input: list{mc("80-x", "")}, cluster: list{fips}},
		"fips is forgotten":  {cluster: list{generated("worker", "fips: true")}, inCluster: true},
		"a user":             {input: list{mc("80-x", keysOf("admin")), mc("85-ssh", keysOf("core"))}},
		"a fixed section":    {input: list{dirs("80-x", "/etc/e"), dirs("85-y", "/etc/y")}, cluster: list{dirs("80-x", "/etc/d"), dirs("85-y", "/etc/y")}},
		"kernel-devel":       {input: list{mc("80-x", "", "extensions: [kernel-devel]", "kernelType: realtime")}},
		"an unchanged cause": {input: list{mc("80-x", "", "extensions: [wasm]")}, cluster: list{mc("80-x", "", "extensions: [wasm]"), renderedFor("4.22.0", "a", "")}},
	} {
		t.Run(name, func(t *testing.T) {
			input := saved(t, stream(slices.Concat(list{a}, c.input, list{z})...))
			cluster := saved(t, exported(t, false, append(c.cluster, a, z, template, poolOf("worker"))...))
			file, config := input, "80-x"
			if c.inCluster {
				file, config = cluster, "99-worker-hostlayer"
			}
			result := run(t, "", "lint", "--json", "--cluster", cluster, input).Want(t, 2)
			found := slices.DeleteFunc(decode[lintResult](t, result).Problems, func(p problem.Problem) bool { return p.Check != problem.MCORefuses })
			if len(found) != 1 || found[0].File != file || found[0].Config != config || found[0].Line == 0 {
				t.Errorf("want %s in %s: %+v", config, file, found)
			}
		})
	}
}

func TestTheClusterIsReadAsPeopleSaveIt(t *testing.T) {
	a := mc("50-a", `systemd: {units: [{name: a.service, contents: "# größe\n- not: an item\n\nitems:\n---\n"}]}`)
	configs, pools := []string{template, a, renderedFor("4.19.1", "a", fileAt("/etc/old", "old"))}, []string{poolOf("worker")}
	all := slices.Concat(configs, pools)
	powerShell := func(text string) string {
		text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		testkit.Must(t, err)
		return text
	}
	asYAML, asJSON := exported(t, false, all...), exported(t, true, all...)
	head, rest, _ := strings.Cut(asYAML, "items:\n")
	items, tail, _ := strings.Cut(rest, "\nkind: List")
	// An old cluster's rendered configs are past the limits of one config's file.
	old := exported(t, false, renderedFor("4.18.1", "old", fileAt("/etc/old", strings.Repeat(",", document.MaxMarks/4))))
	input := saved(t, a)
	for name, text := range map[string]string{
		"yaml": asYAML, "json": asJSON, "utf-16 yaml": powerShell(asYAML), "utf-16 json": powerShell(asJSON), "bom": "\ufeff" + asJSON,
		"documents":     stream(all...),
		"indented":      head + "items:\n  " + strings.ReplaceAll(items, "\n", "\n  ") + "\nkind: List" + tail,
		"kind first":    "kind: \"List\"\nitems:\n" + items,
		"appended yaml": exported(t, false, configs...) + exported(t, false, pools...),
		"appended json": exported(t, true, configs...) + exported(t, true, pools...),
		"large":         strings.Repeat(old, 5) + asYAML,
	} {
		t.Run(name, func(t *testing.T) {
			for _, file := range []string{saved(t, text), "-"} {
				result := run(t, text, "lint", "--json", "--cluster", file, input).Want(t, 0, "0 differences")
				if got := outline(decode[lintResult](t, result).Cutovers[0]); got != "delete 50-a" {
					t.Error(got)
				}
			}
		})
	}
	for want, text := range map[string]string{
		"has no MachineConfig;":      "NAME   GENERATEDBYCONTROLLER   AGE\n00-worker   abc   3d\n",
		"has no MachineConfigPool":   exported(t, false, configs...),
		"has no pool \"worker\"":     exported(t, false, a, poolOf("infra")),
		"from 60-b, which this file": exported(t, false, a, poolOf("worker", "configuration: {source: [{name: 50-a}, {name: 60-b}]}")),
		"is also on line 3":          asYAML + asYAML,
		"cut short":                  asJSON[:len(asJSON)/2],
		"not valid YAML":             strings.Replace(asYAML, "name: 50-a", "name: [50-a", 1),
		"not UTF-8":                  "\xff" + asYAML,
	} {
		result := run(t, "", "lint", "--json", "--cluster", saved(t, text), input).Want(t, 2, want)
		if strings.Contains(result.Stderr, "delete: 50-a") {
			t.Errorf("%s: %s", want, result.Stderr)
		}
	}
	cut := head + "items:\n" + items + "\n"
	for _, text := range []string{
		cut, cut + "kind: Li", cut + exported(t, false, poolOf("infra")), cut + "---\nkind: List\n", exported(t, false) + cut,
		strings.Replace(asJSON, `"kind": "List",`, "", 1),
	} {
		run(t, text, "lint", "--cluster", "-", input).Want(t, 2, "these items have no `kind: List`", "cut short", "save it again")
	}
	degraded := strings.Replace(poolOf("worker"), "spec:", "status: {conditions: [{type: RenderDegraded, status: 'True'}]}, spec:", 1)
	run(t, exported(t, true, a, degraded), "lint", "--strict", "--cluster", "-", input).Want(t, 2, "RenderDegraded")
	run(t, "", "lint", "--cluster", "", input).Want(t, 2, "name the file")
	run(t, "", "lint", "--cluster", input+".gone", input).Want(t, 2, "cannot read it")
	run(t, "", "lint", "--keep-in-cluster", "/etc/[", input).Want(t, 2, `--keep-in-cluster "/etc/[" is no pattern`)
	run(t, "", "build", "--cluster", input, "--to", "oci:"+t.TempDir(), input).Want(t, 2, "give --machineconfig-out")
}

func TestAProjectChecksEachPoolAgainstTheCluster(t *testing.T) {
	t.Chdir(t.TempDir())
	a, b := mc("50-a", fileAt("/etc/a", "a")), inRole("infra", mc("50-b", fileAt("/etc/b", "b")))
	testkit.Must(t, os.Mkdir("configs", 0o755))
	for name, text := range map[string]string{
		"configs/own.yaml": stream(a, b),
		// It lies among the input, and is none.
		"configs/cluster.yaml": exported(t, false, template, a, b, poolOf("worker"), poolOf("infra")),
		"hostlayer.yaml":       "version: 1\ncluster: configs/cluster.yaml\nkeepInCluster: [/etc/a]\npools: {worker: {paths: configs}, infra: {paths: configs}}\n",
	} {
		testkit.Must(t, os.WriteFile(name, []byte(text), 0o644))
	}
	result := run(t, "", "lint", "--strict", "--json").Want(t, 0, "/etc/a is kept in the cluster", "cut-over of the pool infra")
	got := decode[lintResult](t, result)
	if len(got.Cutovers) != 2 || outline(got.Cutovers[0]) != "delete 50-a" || outline(got.Cutovers[1]) != "delete 50-b; keep 50-a" ||
		slices.ContainsFunc(got.Problems, func(p problem.Problem) bool { return p.Check == problem.MCOKeeps }) {
		t.Error(result.Stdout)
	}
}
