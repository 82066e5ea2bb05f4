package cli

import (
	"strings"
	"testing"
)

func TestAdviceAboutTheInputNamesTheFlag(t *testing.T) {
	role := func(name string) string {
		return "---\nkind: MachineConfig\nmetadata: {name: " + name + ", labels: {machineconfiguration.openshift.io/role: " + name + "}}\nspec: {}\n"
	}
	for want, config := range map[string]string{
		"needs the network, which --offline forbids; embed it as a data URL, or drop --offline": machineConfig(strings.Replace(motd, "data:,hello", "http://127.0.0.1:1/", 1)),
		"cannot set up disks; pass --provisioning-out FILE":                                     machineConfig("    storage: {disks: [{device: /dev/sdb}]}\n"),
		"choose one with --pool\n": role("master") + role("worker"),
	} {
		run(t, config, "lint", "--offline", "-").Want(t, 2, want)
	}
}
