package config_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

func TestProblems(t *testing.T) {
	for _, c := range []struct{ input, want string }{
		{machineConfig("a", "worker", "config:\n  ignition:\n    version: 3.1.0\n    "+units("{name: a.service}")), "stdin:8: error: a: spec.config.ignition.systemd:*belongs under spec.config"},
		{v3("a", files("{path: home/x}")), "stdin:7: error: a: spec.config.storage.files[0].path:*start it with /"},
		{v3("a", files("{path: /a/../b}")), `error*write "/b"`},
		{v3("a", files("{mode: 0644}")), "error*path is missing"},
		{v3("a", files("{path: /a, mode: 644}")), "error*files[0].mode*write 0644 in YAML, or 420 in JSON"},
		{v3("a", files(`{path: /a, mode: "755"}`)), "error*write 0755"},
		{v3("a", files("{path: /a, mode: 4755}")), "error*write 04755"},
		{v3("a", files("{path: /a, mode: 400}")), "warning*if you meant 0400"},
		{v3("a", files("{path: /a, mode: -1}")), "error*out of range"},
		{v3("a", files("{path: /a, mode: rw}")), "error*whole number"},
		{v3("a", files("{path: /a, overwite: true}")), `warning*did you mean "overwrite"`},
		{v3("a", files(`{path: /a, content: {source: "data:,x"}}`)), `error*did you mean "contents"`},
		{v3("a", files("{path: /a, contents: {inline: x}}")), "error*Butane"},
		{v3("a", files("{path: /a, contents: {text: x}}")), "error*contents.text*would be lost"},
		{v3("a", files("{path: /a, contents: text}")), "error*must be a map"},
		{v3("a", files("{path: /a}, {path: /a}")), "error*files[1]*also declared"},
		{v3("a", files("{path: /a, path: /b}")), "error*also on line"},
		{v3("a", files("{path: /a, user: {id: 1, name: x}}")), "error*files[0].user*remove one"},
		{v3("a", files("{path: /a, user: {id: 1}}")) + v3("b", files("{path: /a, user: {name: x}}")), "error: b*merged with a"},
		{v3("a", "storage: {links: [{path: /a, target: b}]}") + v3("b", files("{path: /a/b}")), "error: b*below the link /a of a"},
		{v3("a", "storage: {links: [{path: /a}]}"), "error*no target"},
		{v3("a", sourced("data:;base64,${DATA}")), "error*contents.source: ${DATA} is an unexpanded placeholder"},
		{v3("a", sourced("data:;base64,$data")), "error*$data is an unexpanded"},
		{v3("a", sourced("data:,{{ x }}")), "error*unexpanded"},
		{v3("a", sourced("$SOURCE")), "error*unexpanded"},
		{v3("a", sourced("data:;base64,aGVsb")), "error*cut short"},
		{v3("a", sourced("data:base64,aGk=")), "error*would not be decoded"},
		{v3("a", sourced("data:,100%")), "error*%25"},
		{v3("a", sourced(`data:,a\nb`)), "error*raw line break"},
		{v3("a", sourced("data:,a b")), "warning*percent-encode"},
		{v3("a", sourced("s3://bucket/key")), "error*scheme s3 is not supported"},
		{v3("a", sourced("http://127.0.0.1:1/x")), "error*needs the network"},
		{v3("a", files(`{path: /a, contents: {source: "data:,x", compression: gzip}}`)), "error*not whole gzip"},
		{v3("a", files(`{path: /a, contents: {source: "data:,x", verification: {hash: sha256-`+strings.Repeat("0", 64)+`}}}`)), "error*verification.hash*do not match"},
		{v3("a", units("{name: a}")), "error*units[0].name*.service"},
		{v3("a", units("{name: ../a.service}")), "error*slash"},
		{v3("a", units("{name: a.service, dropins: [{name: x}]}")), "error*.conf"},
		{v3("a", units("{name: a.service, enable: true}")), `error*did you mean "enabled"`},
		{v3("a", units("{name: a.service, contents: 'ExecStart=x {{ y }}'}")), "error*{{ y }}*storage.files"},
		{v3("a", units("{name: a.service, contents: 'ExecStart=podman run {{.Image}}'}")), "error*{{.Image}}"},
		{v3("a", units("{name: a.service, contents: 'ExecStart=x <NODE_IP>'}")), "warning*<NODE_IP>"},
		{machineConfig("a", "worker", "osImageURL: '{{ .Image }}'"), "error*osImageURL*unexpanded"},
		{machineConfig("a", "worker, tier: '{{ x }}'", "fips: false"), "error*labels.tier*unexpanded"},
		{v3("a", sourced("data:,$TEXT")), "warning*$TEXT looks like"},
		{v3("a", sourced("data:,$(cat x)")), "error*unexpanded"},
		{v3("a", sourced("data:text/plain,base64,aGk=")), "warning*is not decoded"},
		{v3("a", sourced(base64URL(gzipped(t, []byte("x"))))), "warning*add compression: gzip"},
		{v3("a", files("{path: /a, contents: {inline: ''}}")), "error*Butane"},
		{v3("a", "passwd: {users: [{name: u, passwordHash: $HASH}]}"), "warning*$HASH looks like"},
		{v3("a", files("{path: /a, mode: 775}")), "error*write 0775"},
		{v3("a", files("{path: /a, mode: 555}")), "error*write 0555"},
		{v3("a", files("{path: /a, mode: 0420}")), "warning*r---w----*write 0644"},
		{v3("a", "storage: {directories: [{path: /a, mode: 0640}]}"), "warning*write 0750"},
		{v3("a", files("{path: '/a '}")), "warning*ends in a space"},
		{v3("a", files("{path: /a, append: false}")), "warning*files[0].append*Ignition 2"},
		{v3("a", files("{path: /a, append: true}")), "error*append: [{source"},
		{v3("a", sourced("data:;base64,CHANGEME")), "error*CHANGEME is an unexpanded"},
		{v3("a", sourced("data:;base64,YOUR_BASE64_HERE")), "error*is an unexpanded"},
		{v3("a", sourced("data:text/plain,c2VydmVyIGEgaWJ1cnN0Cg==")), "warning*looks like base64"},
		{v3("a", units("{name: a.service, contents: 'data:,x'}")), "warning*not decoded"},
		{v3("a", units("{name: a.service, contents: '[Unit] Description=a [Install]'}")), "warning*contents: |"},
		{v3("a", units("{name: a.service, contents: '${UNIT}'}")), "error*${UNIT} is an unexpanded"},
		{v3("a", units("{name: a.service, dropins: [{name: a.conf, contents: Nice=1}]}")), "warning*dropins[0].contents*first section"},
		{v3("a", "passwd: {users: [{name: u, passwordHash: hunter2}]}"), "warning*no password hash"},
		{v3("a", "passwd: {users: [{name: u, sshAuthorizedKeys: [~/.ssh/id_rsa.pub]}]}"), "warning*no SSH public key"},
		{machineConfig("a", "worker", "kernelArguments: [a=\u201cb\u201d]"), `warning*\u201c*plain`},
		{v3("a", "systemd: {units: {name: a.service}}"), "error*must be a list"},
		{v3("a", "Systemd: {units: []}"), `warning*read as "systemd"`},
		{v2("a", "networkd: {units: [{name: a.network}]}"), "error*/etc/systemd/network"},
		{ignition("a", "3.2.0", "kernelArguments: {shouldExist: [a]}"), "warning*before spec 3.3.0"},
		{ignition("a", "3.2", files("")), "stdin:6: error*not a supported Ignition version"},
		{ignition("a", "''", files("{path: /a}")), "error*version is missing"},
		{machineConfig("a", "worker", "kernelArgument: [a]"), `error*did you mean "kernelArguments"`},
		{machineConfig("a", "worker", "kernelArguments: [init=/bin/sh]"), "stdin:5: error*kernelArguments[0]"},
		{machineConfig("a", "worker", "kernelType: rt"), "error*realtime"},
		{machineConfig("a", "$role", "fips: false"), "error*unexpanded"},
		{machineConfig("../a", "worker", "fips: false"), "error*metadata.name"},
		{machineConfig("a", "{{ role }}", "fips: false"), "stdin:3: error*template"},
		{v3("a", "{% for x in y %}"), "stdin:7: error*template"},
		{v3("a", "") + v3("a", ""), "stdin:10: error*also used at stdin:2"},
		{v3("a", "") + machineConfig("b", "master", "fips: false"), "error*several roles (master, worker)*choose one"},
		{"variant: openshift\nversion: 4.14.0\n", "error*Butane"},
		{"kind: Template\nobjects:\n- kind: MachineConfig\n  spec: {}", "stdin:3: error*wrapped"},
		{"kind: ConfigMap\ndata:\n  config: |\n    kind: MachineConfig\n    spec: {}\n", "stdin:3: error*wrapped"},
		{"spec: {kernelArguments: [a]}", "error*write kind: MachineConfig"},
		{"kind: Secret", "error*no MachineConfig found"},
		{"", "error*no MachineConfig found"},
		{"a: b\n\tc: d", "stdin:2: error*indented with a tab"},
		{"{\n\"kind\": \"a\"\n\"b\": 1}", "error*not valid JSON"},
		{"a: b\nc: \xe9\n", "stdin:2: error*UTF-8"},
		{"```yaml\nkind: MachineConfig\n```", "stdin:1: error*Markdown"},
		{"kind: MachineConfig\nspec:\n\u00a0 fips: true", "stdin:3: error*no-break space"},
		{"a: b: c", "stdin:1: error*not valid YAML"},
		{"a: b\nc: d\ne: *f", "stdin:3: error*define the anchor"},
		{"a: b\nc: d\ne: \x1b[0m", "stdin:3: error*control characters"},
		{"a: !vault x", "error*!vault"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, problems := load(t, c.input, config.Options{Offline: true})
			wantProblem(t, problems, c.want)
			if strings.HasPrefix(c.want, "warning") && problems.Count(problem.Error) > 0 {
				t.Errorf("errors too:\n%s", report(problems))
			}
		})
	}
}

func TestLookalikesAreNoProblem(t *testing.T) {
	for name, text := range map[string]string{
		"a command in an encoded script":   v3("a", sourced("data:,%23!/bin/sh%0Aecho%20$(hostname)%0A")),
		"a format for podman":              v3("a", units(`{name: a.service, contents: "[Service]\nExecStart=podman ps --format \\\n {{.ID}}\nExecStop=podman run --log-opt tag={{.Name}} x\n# {{ x }} <NAME>"}`)),
		"a key in base64":                  v3("a", sourced("data:,3q2+7wABAgMEBQYHCAkKCw==")),
		"a locked account":                 v3("a", "passwd: {users: [{name: u, passwordHash: '!'}]}"),
		"modes that people choose":         v3("a", files("{path: /a, mode: 0400}, {path: /b, mode: 0440}, {path: /c, mode: 256}, {path: /d, mode: 0}, {path: /e, mode: 0604}")),
		"a unit that starts with comments": v3("a", units(`{name: a.service, contents: "\n# a\r\n[Unit]\r\n"}`)),
		"an archive":                       v3("a", files(`{path: /a.tgz, contents: {source: "`+base64URL(gzipped(t, nil))+`"}}`)),
		"the MCO's own settings":           v3("a", "") + "---\napiVersion: " + spec.APIVersion + "\nkind: ControllerConfig\nspec: {osImageURL: x}\n",
	} {
		if _, problems := load(t, text, config.Options{}); problems.Count(problem.Error)+problems.Count(problem.Warning) > 0 {
			t.Errorf("%s:\n%s", name, report(problems))
		}
	}
}

func TestAMalformedHashIsOneError(t *testing.T) {
	_, problems := load(t, v3("a", files(`{path: /a, contents: {source: "data:,x", verification: {hash: abc}}}`)), config.Options{})
	if problems.Count(problem.Error) != 1 {
		t.Error(report(problems))
	}
}

func TestAHashInABlockLosesItsLineBreak(t *testing.T) {
	in := mustLoad(t, v3("a", "passwd:\n  users:\n  - name: u\n    passwordHash: |\n      $6$a$b"), config.Options{})
	if got := *in.Spec.Users[0].PasswordHash; got != "$6$a$b" {
		t.Errorf("got %q", got)
	}
}

func TestOneRunListsAll(t *testing.T) {
	in, problems := load(t, v3("a", files("{path: x}, {path: /good}, {path: /b, mode: 644}"))+v2("b", units("{name: b}")), config.Options{})
	if got := describe(in.Spec); problems.Count(problem.Error) != 3 || got != "file /good; file /b" {
		t.Errorf("got %s\n%s", got, report(problems))
	}
}

func TestLimits(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 40 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	bomb := bytes.Repeat(gzipped(t, make([]byte, 1<<20)), fetch.MaxSourceBytes>>20+1)
	for name, c := range map[string]struct{ input, want string }{
		"aliases":    {laughs, "aliases expand past the limit"},
		"own alias":  {"a: &a [*a]", "nest deeper"},
		"YAML depth": {"a: " + strings.Repeat("[", 20000), "nest deeper"},
		"JSON depth": {strings.Repeat("[", 20000), "nest deeper"},
		"values":     {"[" + strings.Repeat("1,", document.MaxMarks) + "1]", "keys and list items"},
		"gzip":       {v3("a", files(`{path: /a, contents: {compression: gzip, source: "`+base64URL(bomb)+`"}}`)), "larger than the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			_, problems := load(t, c.input, config.Options{})
			wantProblem(t, problems, "error*"+c.want)
		})
	}
	t.Run("endless input", func(t *testing.T) {
		problems := &problem.List{}
		loadFrom(t, source.Options{Paths: []string{"-"}, Stdin: endless{}}, config.Options{}, problems)
		wantProblem(t, problems, "stdin: error*larger than the limit")
	})
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func FuzzLoad(f *testing.F) {
	f.Add(v3("a", sourced("data:;base64,aGk=")+"\n"+units("{name: a.service, mask: true, dropins: [{name: a.conf, contents: x}]}")))
	f.Add(v2("a", "passwd: {users: [{name: u, create: {uid: 1}}]}\n"+files(`{path: /a, append: true, contents: {source: "data:,x"}}`)))
	f.Add(v2("a", "storage: {filesystems: [{mount: {device: /a, create: {force: true}}}], links: [{path: /a, target: b}]}"))
	f.Add(`{"ignition": {"version": "3.1.0", "config": {"merge": [{"source": "data:,%7B%22ignition%22:%7B%7D%7D"}]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		in, problems := load(t, text, config.Options{Offline: true, Provisioning: true})
		for _, n := range in.Spec.Nodes {
			if !strings.HasPrefix(n.Path, "/") || strings.Contains(n.Path, "/../") {
				t.Errorf("unsafe path %q", n.Path)
			}
		}
		if _, err := in.Rendered(false); err != nil && problems.Count(problem.Error) == 0 {
			t.Error(err)
		}
	})
}
