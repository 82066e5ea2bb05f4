//go:build vm

package vm_test

import (
	"os"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// seedDisk copies a seed to the boot partition, as the guide for hosts does.
func seedDisk(t *testing.T, disk string) {
	t.Helper()
	seed := t.TempDir() + "/seed"
	testkit.Must(t, os.MkdirAll(seed+"/network", 0o755))
	testkit.Must(t, os.WriteFile(seed+"/hostname", []byte("seeded\n"), 0o644))
	testkit.Must(t, os.WriteFile(seed+"/network/wired.network", []byte(wired), 0o644))
	testkit.Run(t, "mcopy", "-s", "-i", disk+"@@1M", seed, "::/hostlayer/").Want(t, 0)
}

// The credential is the source in TestCoreLife.
func TestFirstBootSources(t *testing.T) {
	var registry stall
	f := newFleet(t, registry.wrap)
	quick := f.pipeline(noInitramfs(t))
	target := quick.Build(networkConfig, plainConfig)
	ref := fromGuest(target.Image)
	for _, source := range []struct {
		name, file, text string
		flags            []string
		cutPower         bool
	}{
		// The argument outranks the file.
		{name: "kernel-argument", file: "/etc/pivot/image-pullspec", text: fromGuest(f.registry) + "/absent", flags: []string{"--karg", "hostlayer.image=" + ref}, cutPower: true},
		{name: "encapsulated-config", file: "/etc/ignition-machine-config-encapsulated.json", text: `{"spec": {"osImageURL": "` + ref + `"}}`},
		{name: "pullspec", file: "/etc/pivot/image-pullspec", text: ref},
	} {
		t.Run(source.name, func(t *testing.T) {
			disk := f.disk(quick.Build(networkConfig, rig.FileConfig("20-source", source.file, source.text)), source.flags...)
			seedDisk(t, disk)
			m := newMachine(t, disk)
			m.step("reaches its target", func(*testing.T) {
				if source.cutPower {
					registry.cutPowerAt(m, target.Layers[1].Digest, m.powerOn)
				} else {
					m.powerOn()
				}
				m.awaitStart()
				m.awaitRunning()
				m.wantDone(target)
				m.awaitFirstBootDone()
				m.run("cat /var/lib/hostlayer/firstboot-done.json /proc/sys/kernel/hostname", source.name, "seeded")
			})
		})
	}
}
