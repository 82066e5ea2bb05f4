package main

import (
	"fmt"
	"os"
	"os/exec"
)

// story runs shell commands as a user would type them. After one fails it does nothing more.
type story struct {
	programs, dir string
	err           error
}

func (s *story) firstBuild() {
	s.step("Build an image from the example project",
		"cat hostlayer.yaml && find configs -type f | sort",
		"hostlayer build")
}

func (s *story) host() {
	s.step("Install it on an empty host, and mount its root as a boot would",
		"hostlayer-applier --sysroot host install oci:images:one",
		"mkdir root && hostlayer-applier --sysroot host mount root",
		"grep 'release one' root/etc/motd",
		"readlink root/etc/systemd/system/multi-user.target.wants/greeter.service",
		"cat root/var/lib/greeter/greeting")
	s.step("Change a config and build again: one layer is new",
		"sed -i 's/one/two/' configs/motd/etc/motd",
		"hostlayer build --to oci:images:two")
	s.step("Stage the update. The running root does not change",
		"hostlayer-applier --sysroot host apply oci:images:two",
		"hostlayer-applier --sysroot host status",
		"grep 'release one' root/etc/motd",
		"echo 'kept across updates' > root/etc/local-note")
	s.step("Pivot, and see what changed",
		"umount -R root && hostlayer-applier --sysroot host mount root",
		"grep 'release two' root/etc/motd",
		"cat root/etc/local-note",
		"hostlayer-applier --sysroot host status")
	s.step("Roll back",
		"hostlayer-applier --sysroot host rollback",
		"umount -R root && hostlayer-applier --sysroot host mount root",
		"grep 'release one' root/etc/motd",
		"umount -R root")
	s.step("Done. The scratch folder is removed")
}

func (s *story) step(title string, lines ...string) {
	if s.err != nil {
		return
	}
	fmt.Printf("\n== %s\n", title)
	for _, line := range lines {
		fmt.Printf("$ %s\n", line)
		cmd := exec.Command("sh", "-c", line)
		cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, os.Stdout, os.Stdout
		cmd.Env = append(os.Environ(), "PATH="+s.programs+":"+os.Getenv("PATH"), "XDG_CACHE_HOME="+s.dir+"/cache")
		if err := cmd.Run(); err != nil {
			s.err = fmt.Errorf("%s: %w", line, err)
			return
		}
	}
}
