package e2e_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_2"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

type urlConfig struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec struct {
		OSImageURL, KernelType      string
		KernelArguments, Extensions []string
		FIPS                        bool
		Config                      json.RawMessage
	}
}

func clusterPipeline(t *testing.T) *rig.Pipeline {
	layer := packed(t, tarball.WithParents(smallbase.Files(), nil)...)
	base, err := smallbase.Image{Layers: []tarball.Layer{layer}, Labels: map[string]string{"containers.bootc": "1"}}.Write(t.TempDir())
	testkit.Must(t, err)
	return rig.PipelineOn(t, base, testkit.Registry(t)+"/node:latest").Light()
}

func withRole(config, role string) string {
	return strings.Replace(config, "role: worker", "role: "+role, 1)
}

func TestTheOSImageURLConfigTakesWhatTheMCOMustKeepDoing(t *testing.T) {
	t.Parallel()
	pipeline := clusterPipeline(t)
	configs := rig.TreeAt(t, rig.Folder(t,
		rig.FileConfig("50-files", "/etc/baked", "baked", "/etc/containers/registries.conf", "mirrors"),
		rig.KernelConfig("60-kernel", "hugepages=4", `dyndbg="a b"`, "hugepages=4")+"  kernelType: realtime\n  extensions: [usbguard]\n  fips: true\n",
		rig.Config("70-node", "3.4.0", `
			passwd:
			  users: [{name: core, sshAuthorizedKeys: ["ssh-ed25519 AAAA test"]}]
			systemd:
			  units:
			    - {name: kubens.service, enabled: true}
			    - {name: zincati.service, mask: true}
			    - name: kubelet.service
			      dropins: [{name: 10-mco-default-env.conf, contents: "# theirs"}, {name: 90-own.conf, contents: "# ours"}]`)))
	out := rig.TreeAt(t, t.TempDir())
	pipeline.Try("--dry-run", "--machineconfig-out", out.Path("url.json"), configs.Dir).Want(t, 0)
	out.WantAbsent("url.json")
	image := rig.Built(t, pipeline.Try("--strict", "--machineconfig-out", out.Path("url.json"), configs.Dir))

	config := rig.Decode[urlConfig](t, out.Read("url.json"))
	if s := config.Spec; config.Metadata.Name != "99-worker-hostlayer" || config.Metadata.Labels["machineconfiguration.openshift.io/role"] != "worker" ||
		s.OSImageURL != image.Image || s.KernelType != "realtime" || !s.FIPS || !slices.Equal(s.Extensions, []string{"usbguard"}) ||
		!slices.Equal(s.KernelArguments, []string{"hugepages=4", `dyndbg="a b"`, "hugepages=4"}) {
		t.Errorf("the osImageURL config is %s", out.Read("url.json"))
	}
	ignition, report, err := v3_2.Parse(config.Spec.Config)
	if err != nil || len(report.Entries) > 0 {
		t.Fatalf("Ignition says of the osImageURL config: %v %v", err, report)
	}
	files, units, users := ignition.Storage.Files, ignition.Systemd.Units, ignition.Passwd.Users
	if len(files) != 1 || *files[0].Contents.Source != rig.DataURL("mirrors") || len(users) != 1 || len(users[0].SSHAuthorizedKeys) != 1 ||
		len(units) != 3 || !*units[0].Mask || len(units[1].Dropins) != 1 || !*units[2].Enabled {
		t.Errorf("the osImageURL config's config is %s", config.Spec.Config)
	}

	// Inside the input, the osImageURL config changes nothing.
	for range 2 {
		if again := rig.Built(t, pipeline.Try("--machineconfig-out", configs.Path("url.yaml"), configs.Dir)); again.Digest != image.Digest {
			t.Errorf("the next build gives %s, want %s", again.Digest, image.Digest)
		}
	}
	testkit.Run(t, rig.Builder(t), "lint", "--strict", "--machineconfig", configs.Dir).Want(t, 0)
	diffConfigs(t, pipeline, image, "--machineconfig", "--exit-code", configs.Dir).Want(t, 0, "no changes")

	host := rig.Installed(t, image)
	host.Root.WantFile("/etc/baked", "baked")
	host.Root.WantFile("/etc/systemd/system/kubelet.service.d/90-own.conf", "# ours")
	for _, name := range []string{"/etc/containers/registries.conf", "/etc/systemd/system/zincati.service", "/etc/systemd/system/kubelet.service.d/10-mco-default-env.conf"} {
		host.Root.WantAbsent(name)
	}
	if strings.Contains(host.Root.Read("/etc/passwd"), "core") || strings.Contains(newestOptions(t, host), "hugepages") {
		t.Errorf("the user or the kernel arguments are baked too")
	}
}

func TestOperatorsKeepWhatTheyOwn(t *testing.T) {
	t.Parallel()
	owned := func(config, metadata string) string {
		return strings.Replace(config, "metadata:\n", "metadata:\n  "+metadata+"\n", 1)
	}
	out := rig.TreeAt(t, t.TempDir())
	result := clusterPipeline(t).Try("--machineconfig-out", out.Path("url.yaml"), rig.Folder(t,
		owned(rig.FileConfig("00-worker", "/etc/theirs", "theirs", "/etc/both", "theirs"), "ownerReferences: [{kind: ControllerConfig, name: main}]"),
		owned(rig.KernelConfig("50-tuned", "isolcpus=1"), "annotations: {tuned.openshift.io/generated-by-controller-version: v4}"),
		rig.FileConfig("60-own", "/etc/both", "ours"),
	)).Want(t, 0, "the ControllerConfig main owns", "the operator of tuned.openshift.io owns")
	if config := out.Read("url.yaml"); !strings.Contains(config, rig.DataURL("ours")) || strings.Contains(config, "theirs") || strings.Contains(config, "isolcpus") {
		t.Errorf("the osImageURL config is %s", config)
	}
	host := rig.Installed(t, rig.Built(t, result))
	host.Root.WantAbsent("/etc/theirs")
	host.Root.WantAbsent("/etc/both")
}

func TestANewNodeGetsWhatItNeedsToPullTheImage(t *testing.T) {
	t.Parallel()
	moved := []string{
		"/etc/NetworkManager/system-connections/bond.nmconnection", "/etc/nmstate/openshift/a.yml", "/etc/pki/ca-trust/source/anchors/own.crt",
		"/etc/containers/registries.conf.d/own.conf", "/etc/pki/own.pub", "/etc/vpn/deep/own.conf", "/var/usrlocal/bin/kubenswrapper",
	}
	files := []string{"/etc/baked", "baked", "/etc/containers/policy.json", `{"default": [{"type": "sigstoreSigned", "keyPath": "/etc/pki/own.pub"}]}`}
	for _, name := range moved {
		files = append(files, name, "# text\n")
	}
	configs := []string{rig.FileConfig("50-files", files...), rig.Config("60-units", "3.4.0", `
		storage:
		  files: [{path: /etc/systemd/system/crio.service.d/10-mco-default-env.conf, contents: {source: "data:,%23"}}]
		systemd:
		  units:
		    - {name: vpn.service, enabled: true, contents: "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"}
		    - {name: nmstate.service, enabled: false}
		    - {name: kubelet.service, dropins: [{name: 20-logging.conf, contents: "#"}]}`)}
	pipeline, out := clusterPipeline(t), rig.TreeAt(t, t.TempDir())
	image := rig.Built(t, pipeline.Try("--keep-in-cluster", "/etc/vpn", "--keep-in-cluster", "vpn.*", "--machineconfig-out", out.Path("url.json"), rig.Folder(t, configs...)))
	ignition, _, err := v3_2.Parse(rig.Decode[urlConfig](t, out.Read("url.json")).Spec.Config)
	testkit.Must(t, err)
	var got []string
	for _, file := range ignition.Storage.Files {
		got = append(got, file.Path)
	}
	for _, unit := range ignition.Systemd.Units {
		got = append(got, fmt.Sprint(unit.Name, " ", unit.Contents != nil, unit.Enabled != nil, len(unit.Dropins)))
	}
	// A drop-in takes the form that it has in the MCO's templates.
	want := append(slices.Clone(moved), "/etc/containers/policy.json", "/etc/systemd/system/kubelet.service.d/20-logging.conf",
		"crio.service false false 1", "vpn.service true true 0", "nmstate.service false true 0")
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the osImageURL config has %q", got)
	}
	host := rig.Installed(t, image)
	host.Root.WantFile("/etc/baked", "baked")
	for _, name := range append(moved, "/etc/systemd/system/vpn.service") {
		host.Root.WantAbsent(name)
	}
}

func TestACutoverAndTheBuildAfterIt(t *testing.T) {
	t.Parallel()
	const pool = "kind: MachineConfigPool\nmetadata: {name: worker}\nspec: {machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}}\n"
	baked, arguments := rig.FileConfig("50-a", "/etc/a", "a"), rig.KernelConfig("70-c", "quiet")
	stays := rig.Config("60-b", "3.4.0", `storage: {disks: [{device: /dev/sdb}], files: [{path: /etc/b, contents: {source: "data:,b"}}]}`)
	pipeline, out, configs := clusterPipeline(t), rig.TreeAt(t, t.TempDir()), rig.Folder(t, baked, stays, arguments)
	build := func(cluster ...string) testkit.Result {
		return pipeline.Try("--strict", "--cluster", rig.File(t, strings.Join(cluster, "---\n")), "--machineconfig-out", out.Path("url.yaml"), configs)
	}
	build(strings.Replace(baked, "spec:\n", "spec:\n  fips: true\n", 1), stays, arguments, pool).Want(t, 2, "the MCO would refuse")
	out.WantAbsent("url.yaml")

	first := build(baked, stays, arguments, pool).Want(t, 0, "safe to delete: 50-a 70-c\n  must stay:\n    60-b: ")
	if got := rig.Decode[struct{ Cutovers []struct{ Delete []string } }](t, first.Stdout).Cutovers; len(got) != 1 || !slices.Equal(got[0].Delete, []string{"50-a", "70-c"}) {
		t.Errorf("the result is %s", first.Stdout)
	}
	image := rig.Built(t, first)
	if again := rig.Built(t, build(out.Read("url.yaml"), stays, pool).Want(t, 0, "0 differences", "safe to delete: (none)")); again.Digest != image.Digest {
		t.Errorf("after the cut-over the image is %s, want %s", again.Digest, image.Digest)
	}
	host := rig.Installed(t, image)
	host.Root.WantFile("/etc/a", "a")
	host.Root.WantAbsent("/etc/b")
}

func TestMCOWarningsAndRefusals(t *testing.T) {
	t.Parallel()
	pipeline := clusterPipeline(t)
	out := rig.TreeAt(t, t.TempDir())
	pipeline.Flags = append(pipeline.Flags, "--strict", "--pool", "worker", "--machineconfig-out", out.Path("url.yaml"))
	worker, infra := rig.FileConfig("50-a", "/etc/a", "a"), withRole(rig.FileConfig("50-b", "/etc/b", "b"), "infra")
	pool := func(name, selector string) string {
		return "kind: MachineConfigPool\nmetadata: {name: " + name + "}\nspec: {machineConfigSelector: " + selector + "}\n"
	}
	for phrase, config := range map[string]string{
		"the pool infra will inherit": infra,
		"the pool gpu will inherit":   pool("gpu", "{matchLabels: {machineconfiguration.openshift.io/role: worker}}"),
		"does not know":               rig.KernelConfig("60-more", "quiet") + "  extensions: [usbgard]\n",
		"would not select":            pool("worker", "{matchLabels: {team: os}}"),
		"refuses any change to users": rig.Config("60-user", "3.4.0", "passwd: {users: [{name: admin}]}"),
		"writes only whole files":     rig.Config("60-more", "3.4.0", `storage: {files: [{path: /etc/subuid, append: [{source: "data:,a"}]}]}`),
	} {
		pipeline.Try(rig.Folder(t, strings.Replace(worker, "labels:\n", "labels:\n    team: os\n", 1), config)).Want(t, 2, phrase)
	}
	configs := rig.TreeAt(t, rig.Folder(t, worker, infra, withRole(rig.FileConfig("50-c", "/etc/c", "c"), "master")))
	pipeline.Try("--base", rig.SmallBase(t), configs.Dir).Want(t, 2, "cannot boot the base")
	pipeline.Try("--machineconfig-out", configs.Path("0000.yaml"), configs.Dir).Want(t, 2, "would replace this config")
	pipeline.Try("--to", "oci:"+t.TempDir(), configs.Dir).Want(t, 2, "give --to a registry")
	out.WantAbsent("url.yaml")

	pipeline.Try("--pool", "infra", "--machineconfig-out", configs.Path("infra.yaml"), configs.Dir).Want(t, 0, "cut over both pools")
	pipeline.Try(configs.Dir).Want(t, 0)
}

func TestDiffShowsWhatChangesInTheOSImageURLConfig(t *testing.T) {
	t.Parallel()
	pipeline, kept := clusterPipeline(t), rig.TreeAt(t, t.TempDir())
	configs := func(baked, mirrors, argument string) string {
		return rig.Folder(t, rig.FileConfig("50-a", "/etc/iri-registry/own", baked, "/etc/containers/registries.conf", mirrors), rig.KernelConfig("60-b", argument))
	}
	image := rig.Built(t, pipeline.Try("--machineconfig-out", kept.Path("url.json"), configs("1", "1", "a=1")))
	diff := func(paths ...string) testkit.Result {
		return diffConfigs(t, pipeline, image, append(paths, "--machineconfig", "--exit-code")...)
	}
	diff(configs("1", "1", "a=1"), kept.Dir).Want(t, 0, "no changes\naction: none")
	diff(configs("1", "2", "a=2"), kept.Dir).Want(t, 3, "changes to the osImageURL config\naction: reboot",
		"osImageURL config:\n  changed kernelArguments (a=1 => a=2)\n  changed /etc/containers/registries.conf\n")
	// A native host would take this one live.
	diff(configs("2", "1", "a=1"), kept.Dir).Want(t, 3, "changes to 1 path\naction: reboot", "the MCO reboots for every new image")
	diff(configs("1", "1", "a=2")).Want(t, 0, "the pool's osImageURL config is not among the input")
}

func TestTheExtensionsImageIsHandedOverOrReported(t *testing.T) {
	t.Parallel()
	const field = "baseOSExtensionsContainerImage: registry.example.com/extensions:1"
	pipeline, out := clusterPipeline(t), rig.TreeAt(t, t.TempDir())
	configs := rig.Folder(t, rig.KernelConfig("50-a", "quiet")+"  "+field+"\n")
	pipeline.Try("--strict", configs).Want(t, 2, "spec.baseOSExtensionsContainerImage", "installs nothing")
	testkit.Run(t, rig.Builder(t), "render", configs).Want(t, 0, field)
	pipeline.Try("--strict", "--machineconfig-out", out.Path("url.yaml"), configs).Want(t, 0)
	if config := out.Read("url.yaml"); !strings.Contains(config, field) {
		t.Errorf("the osImageURL config is %s", config)
	}
}
