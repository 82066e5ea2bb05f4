package e2e_test

import (
	"encoding/json"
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
		return rig.Folder(t, rig.FileConfig("50-a", "/etc/containers/registries.d/own.yaml", "# "+baked, "/etc/containers/registries.conf", mirrors), rig.KernelConfig("60-b", argument))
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
