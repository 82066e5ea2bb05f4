package config_test

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const benchConfigs, benchFiles = 50, 10

// sameConfigs writes the same configs in each form, to a folder of that name.
func sameConfigs(b *testing.B) (dir string) {
	all := folder{"overlay/kustomization.yaml": "resources: [../base]\nlabels: [{pairs: {site: a}}]", "base/kustomization.yaml": "resources:"}
	indent := func(text string, depth int) string {
		return strings.ReplaceAll("\n"+strings.TrimSpace(text), "\n", "\n"+strings.Repeat(" ", depth))
	}
	for i := range benchConfigs {
		name := fmt.Sprint("c", i)
		unit := "\nsystemd:\n  units:\n  - name: " + name + ".service\n    enabled: true\n    contents: |" + indent("[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target", 6)
		var plain, inline, local string
		for j := range benchFiles {
			path, text := fmt.Sprintf("/etc/%s/%d.conf", name, j), strings.Repeat(fmt.Sprintf("setting_%d_%d = some value or other\n", i, j), 12)
			entry := "\n  - path: " + path + "\n    mode: 0644\n    contents:\n      "
			plain += entry + "source: " + base64URL([]byte(text))
			inline += entry + "inline: |" + indent(text, 8)
			local += entry + "local: " + name + path
			all["local/"+name+path], all["tree/"+name+path] = text, text
		}
		all["plain/"+name+".yaml"] = object(name, "storage:\n  files:"+plain+unit)
		all["base/"+name+".yaml"] = all["plain/"+name+".yaml"]
		all["base/kustomization.yaml"] += "\n- " + name + ".yaml"
		all["inline/"+name+".bu"] = openshift(name, "storage:\n  files:"+inline+unit)
		all["local/"+name+".bu"] = openshift(name, "storage:\n  files:"+local+unit)
		all["tree/"+name+".bu"] = openshift(name, "storage:\n  trees:\n  - local: "+name+unit)
	}
	dir = b.TempDir()
	all.write(b, dir)
	return dir
}

// cpuTime measures processor time, on which other programs have little bearing. The collection of do's garbage counts.
func cpuTime(b *testing.B, do func()) time.Duration {
	var before, after syscall.Rusage
	testkit.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	do()
	runtime.GC()
	testkit.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano())
}

// BenchmarkFormats reports the cost of reading and merging each form, as a multiple of plain YAML's. The forms take turns.
func BenchmarkFormats(b *testing.B) {
	b.Chdir(sameConfigs(b))
	read := func(from source.Options) time.Duration {
		return cpuTime(b, func() {
			problems := &problem.List{}
			if in := loadFrom(b, from, config.Options{}, problems); len(in.Spec.Nodes) != benchConfigs*(benchFiles+1) {
				b.Fatal(report(problems))
			}
		})
	}
	spent := map[string]time.Duration{}
	var plain, idle time.Duration
	for b.Loop() {
		idle += cpuTime(b, func() {})
		plain += read(paths("plain"))
		for _, form := range []string{"inline", "local", "tree"} {
			spent[form] += read(source.Options{Paths: []string{form}, Butane: true})
		}
		spent["overlay"] += read(source.Options{Overlays: []string{"overlay"}})
		spent["overlay"] -= cpuTime(b, func() {
			_, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "overlay")
			testkit.Must(b, err)
		})
	}
	spent["overlay"] += idle
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((plain-idle).Seconds()*1000/float64(b.N), "plain-ms")
	for form, took := range spent {
		b.ReportMetric(float64(took-idle)/float64(plain-idle), form+"/plain")
	}
}
