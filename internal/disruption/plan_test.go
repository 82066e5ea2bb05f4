package disruption_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/layers"
)

type edit func(*disruption.Image)

// image has a base, an applier, one config and the last layer, which is named by id.
func image(id string, edits ...edit) disruption.Image {
	img := disruption.Image{Layers: []string{"base", "applier", "config", id}, Contents: &layers.Contents{
		Records: []layers.Record{{Config: "50-test"}},
		Summary: layers.Summary{Format: 1, Stack: layers.Stack{Base: 1, Applier: 1, Configs: 1}, Boot: layers.Boot{
			Version: "6.1", Kernel: layers.BootFile{Size: 1, SHA256: "k"}, Initramfs: layers.BootFile{Size: 1, SHA256: "i"}, SoftReboot: true,
		}},
	}}
	for _, apply := range edits {
		apply(&img)
	}
	return img
}

func entry(e layers.Entry) edit {
	return func(img *disruption.Image) { img.Contents.Records[0].Paths = append(img.Contents.Records[0].Paths, e) }
}

func file(name, sum string) edit {
	return entry(layers.Entry{Path: name, Type: layers.TypeFile, SHA256: sum})
}

func summary(change func(*layers.Summary)) edit {
	return func(img *disruption.Image) { change(&img.Contents.Summary) }
}

func layer(i int) edit { return func(img *disruption.Image) { img.Layers[i] += "2" } }

// rule takes steps such as "Restart a.service".
func rule(name string, steps ...string) edit {
	r := layers.Rule{Name: name}
	for _, step := range steps {
		kind, unit, _ := strings.Cut(step, " ")
		r.Steps = append(r.Steps, layers.Step{Type: layers.StepType(kind), Unit: unit})
	}
	return summary(func(s *layers.Summary) {
		switch {
		case name == "sshkey":
			s.Policy.SSHKey = r.Steps
		case name[0] == '/':
			s.Policy.Files = append(s.Policy.Files, r)
		default:
			s.Policy.Units = append(s.Policy.Units, r)
		}
	})
}

func TestPlan(t *testing.T) {
	const (
		web    = "/etc/systemd/system/web.service"
		dropIn = "/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf"
	)
	var (
		a          = file("/etc/app/a", "1")
		oldSystemd = summary(func(s *layers.Summary) { s.Boot.SoftReboot = false })
		unhashed   = summary(func(s *layers.Summary) { s.Boot.Kernel.SHA256 = "" })
		core       = summary(func(s *layers.Summary) { s.Users = []layers.User{{Name: "core", KeyFile: "/home/core/keys"}} })
		enabled    = summary(func(s *layers.Summary) {
			s.Units = []layers.Unit{{Name: "web.service", Enabled: new(true), Links: []string{"/etc/systemd/system/alias.service"}}}
			s.Paths = []layers.Entry{{Path: s.Units[0].Links[0], Type: layers.TypeSymlink}, {Path: layers.PresetPath, Type: layers.TypeFile}}
		})
		args = func(list ...string) edit { return summary(func(s *layers.Summary) { s.KernelArguments = list }) }
	)
	type edits = []edit
	for name, c := range map[string]struct {
		before, after edits
		want, why     string
	}{
		"only records":       {edits{a}, edits{entry(layers.Entry{Path: "/etc/app/a", Type: layers.TypeFile, SHA256: "1", Overrides: []string{"x"}})}, "none []", ""},
		"only the policy":    {nil, edits{rule("/etc", "Reboot")}, "none []", ""},
		"an idle absence":    {nil, edits{entry(layers.Entry{Path: "/etc/x", Type: layers.TypeAbsent})}, "none []", ""},
		"a whiteout":         {nil, edits{entry(layers.Entry{Path: "/etc/x", Type: layers.TypeAbsent, Whiteout: true})}, "soft-reboot []", "/etc/x"},
		"no rule":            {nil, edits{a}, "soft-reboot []", "no policy covers /etc/app/a"},
		"old systemd before": {edits{oldSystemd}, edits{a}, "reboot []", "254"},
		"old systemd after":  {nil, edits{a, oldSystemd}, "reboot []", "254"},
		"old systemd, live":  {edits{oldSystemd}, edits{a, oldSystemd, rule("/etc/app", "None")}, "live []", "no action"},
		"a removal":          {edits{a}, edits{rule("/etc/app", "Reload a.service")}, "live [reload a.service]", ""},
		"the old policy":     {edits{rule("/etc/app", "None")}, edits{a}, "soft-reboot []", ""},
		"the longest rule":   {nil, edits{a, rule("/etc", "Reboot"), rule("/etc/app", "None"), rule("/", "Reboot")}, "live []", ""},
		"below the root":     {nil, edits{file("/data/a", "1"), rule("/data", "None")}, "soft-reboot []", "outside the directories"},
		"half a name":        {nil, edits{a, rule("/etc/ap", "None")}, "soft-reboot []", ""},
		"as declared":        {nil, edits{entry(layers.Entry{Path: "/var/opt/a", Declared: "/opt/a"}), rule("/opt", "None")}, "live []", ""},
		"asked to reboot":    {nil, edits{a, rule("/etc/app", "Reboot")}, "reboot []", "asks for a reboot"},
		"an unknown step":    {nil, edits{a, rule("/etc/app", "Kexec")}, "reboot []", ""},
		"a bad service":      {nil, edits{a, rule("/etc/app", "Restart ../x")}, "reboot []", ""},
		"one file too many":  {nil, edits{a, file("/etc/b", "1"), rule("/etc/app", "Restart a.service")}, "soft-reboot []", "/etc/b"},
		"a rule runs once":   {nil, edits{a, file("/etc/app/b", "1"), rule("/etc/app", "Restart a.service", "Reload b.service")}, "live [restart a.service reload b.service]", ""},
		"a default":          {nil, edits{file("/etc/containers/registries.d/x", "1")}, "live [reload crio.service]", "default policy"},
		"a default replaced": {nil, edits{file("/etc/containers/policy.json", "1"), rule("/etc/containers/policy.json", "None")}, "live []", ""},
		"a default drop-in":  {nil, edits{file(dropIn, "1")}, "live [daemon-reload restart kubelet.service]", ""},
		"a second drop-in":   {nil, edits{file(dropIn, "1"), file(dropIn+"2", "1")}, "soft-reboot []", "kubelet.service"},
		"a unit's drop-in":   {nil, edits{file(web+".d/a.conf", "1"), rule("web.service", "Restart web.service")}, "live [daemon-reload restart web.service]", ""},
		"a unit's alias":     {nil, edits{enabled, rule("web.service", "None")}, "live []", "web.service"},
		"a unit under /etc":  {nil, edits{file(web, "1"), rule("/etc", "None")}, "soft-reboot []", "web.service"},
		"a unit's state":     {nil, edits{summary(func(s *layers.Summary) { s.Units = []layers.Unit{{Name: "a.service", Enabled: new(false)}} })}, "soft-reboot []", "a.service"},
		"SSH keys":           {edits{core, file("/home/core/keys", "1")}, edits{core, file("/home/core/keys", "2")}, "live []", "SSH keys"},
		"a rule for keys":    {nil, edits{core, rule("sshkey", "Restart sshd.service")}, "live [restart sshd.service]", ""},
		"a new sysctl":       {nil, edits{file("/etc/sysctl.d/a.conf", "1")}, "soft-reboot []", ""},
		"a dropped sysctl":   {edits{file("/etc/sysctl.d/a.conf", "1")}, nil, "reboot []", "kernel keeps"},
		"module options":     {nil, edits{file("/etc/modprobe.d/a.conf", "1")}, "reboot []", "kernel keeps"},
		"argument order":     {edits{args("a", "b")}, edits{args("b", "a")}, "reboot []", "arguments"},
		"a new network file": {nil, edits{file("/etc/systemd/network/10-a.network", "1")}, "reboot []", "the kernel keeps"},
		"a rule above it":    {nil, edits{file("/etc/systemd/network/10-a.network", "1"), rule("/etc", "None")}, "reboot []", "the kernel keeps"},
		"a rule for it":      {nil, edits{file("/etc/nftables.conf", "1"), rule("/etc/nftables.conf", "Reload nftables.service")}, "live [reload nftables.service]", ""},
		"the network's unit": {nil, edits{summary(func(s *layers.Summary) {
			s.Units = []layers.Unit{{Name: "systemd-networkd.service", Enabled: new(false)}}
		})}, "reboot []", "sets up the network"},
		"a Quadlet":         {nil, edits{file("/etc/containers/systemd/a.container", "1"), rule("/etc/containers/systemd", "Restart a.service")}, "live [daemon-reload restart a.service]", ""},
		"the applier":       {nil, edits{layer(1)}, "soft-reboot []", "applier"},
		"the base":          {nil, edits{layer(0), rule("/", "None")}, "soft-reboot []", "base"},
		"an unknown kernel": {edits{unhashed}, edits{unhashed, layer(0)}, "reboot []", "same kernel"},
		"the kernel":        {nil, edits{summary(func(s *layers.Summary) { s.Boot.Kernel.SHA256 = "2" })}, "reboot []", "kernel changes"},
		"the initramfs":     {nil, edits{summary(func(s *layers.Summary) { s.Boot.Initramfs.SHA256 = "2" })}, "reboot []", "initramfs"},
		"a foreign image":   {edits{func(img *disruption.Image) { img.Contents = &layers.Contents{} }}, nil, "reboot []", "no hostlayer record"},
		"a layer on top":    {nil, edits{func(img *disruption.Image) { img.Layers = append(img.Layers, "more") }}, "reboot []", "no hostlayer record"},
		"a damaged stack":   {nil, edits{summary(func(s *layers.Summary) { s.Stack = layers.Stack{Base: -1, Configs: 4} })}, "reboot []", ""},
	} {
		t.Run(name, func(t *testing.T) {
			after := image("two", c.after...)
			plan := disruption.Compare(image("one", c.before...), after).Plan()
			if got := fmt.Sprint(plan.Action, " ", plan.Steps); got != c.want || !strings.Contains(strings.Join(plan.Reasons, "\n"), c.why) {
				t.Errorf("got %s because %q, want %s because of %q", got, plan.Reasons, c.want, c.why)
			}
			if same := disruption.Compare(after, after); same.Configs() || same.Plan().Action != disruption.None {
				t.Errorf("the image differs from itself: %+v", same)
			}
		})
	}
}

func TestUnknownLayersTakeAReboot(t *testing.T) {
	known, unknown := image("one"), image("two", func(img *disruption.Image) { img.Layers = nil })
	for i, pair := range [][2]disruption.Image{{known, unknown}, {unknown, known}, {unknown, unknown}} {
		if plan := disruption.Compare(pair[0], pair[1]).Plan(); plan.Action != disruption.Reboot {
			t.Errorf("pair %d: %+v", i, plan)
		}
	}
}

func TestOnlyDefaultStepsAreOptional(t *testing.T) {
	after := image("two", file("/etc/a", "1"), file("/etc/crio/policies/a", "1"), rule("/etc/a", "Drain", "Restart a.service"))
	plan := disruption.Compare(image("one"), after).Plan()
	want := []disruption.Step{
		{Step: layers.Step{Type: layers.StepRestart, Unit: "a.service"}},
		{Step: layers.Step{Type: layers.StepReload, Unit: "crio.service"}, Optional: true},
	}
	if !slices.Equal(plan.Steps, want) || !plan.Drain {
		t.Errorf("%+v", plan)
	}
}

// The MCO may drain for this file. Here only a rule does, as the manual says.
func TestRegistriesConfDrainsOnlyByRule(t *testing.T) {
	const name = "/etc/containers/registries.conf"
	if plan := disruption.Compare(image("one"), image("two", file(name, "1"))).Plan(); plan.Action != disruption.Live || plan.Drain {
		t.Errorf("by default: %+v", plan)
	}
	if plan := disruption.Compare(image("one"), image("two", file(name, "1"), rule(name, "Drain", "Reload crio.service"))).Plan(); !plan.Drain {
		t.Errorf("with a rule: %+v", plan)
	}
}
