package remount_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/remount"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// process has a mount namespace of its own, a copy of that of parent.
type process struct {
	t   *testing.T
	pid int
	dir string
}

func (p process) spawn(propagation, script string) process {
	p.t.Helper()
	cmd := exec.Command("nsenter", "-m", "-t", fmt.Sprint(p.pid), "unshare", "-m", "--propagation", propagation,
		"sh", "-ec", "cd "+p.dir+"\n"+script+"\necho ready; read end")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	testkit.Must(p.t, err)
	out, err := cmd.StdoutPipe()
	testkit.Must(p.t, err)
	testkit.Must(p.t, cmd.Start())
	p.t.Cleanup(func() {
		_ = in.Close()
		_ = cmd.Wait()
	})
	_, err = bufio.NewReader(out).ReadString('\n')
	testkit.Must(p.t, err)
	return process{p.t, cmd.Process.Pid, p.dir}
}

func (p process) want(script, output string) {
	p.t.Helper()
	got := testkit.Run(p.t, "nsenter", "-m", "-t", fmt.Sprint(p.pid), "sh", "-c", "cd "+p.dir+"; echo $("+script+")")
	if got.Stdout != output+"\n" {
		p.t.Errorf("%s\nprints %q, want %q\n%s", script, got.Stdout, output, got.Stderr)
	}
}

func TestEachNamespaceKeepsItsFlagsAndItsMounts(t *testing.T) {
	testkit.NeedRoot(t)
	testkit.NeedProgram(t, "nsenter")
	dir := testkit.Mount(t, "tmpfs", "")
	testkit.Run(t, "sh", "-ec", "cd "+dir+`; mount --make-private .; mkdir root next empty
		for tree in root next; do
			mount -t tmpfs $tree $tree; mkdir $tree/etc $tree/usr; mount -t tmpfs $tree $tree/etc
			for top in $tree/etc $tree/usr; do mkdir $top/hidden $top/open $top/own; for file in v open/v hidden/v; do echo $tree >$top/$file; done; done
		done; mkdir root/etc/gone; echo root >root/etc/gone/v`).Want(t, 0)
	swapper, err := remount.FromThisThread()
	testkit.Must(t, err)
	defer swapper.Close()

	host := process{t, os.Getpid(), dir}.spawn("private", `mount --make-rshared root
		for own in root/etc/own root/usr/own; do mount -t tmpfs own $own; mkdir $own/deep; mount -t tmpfs deep $own/deep; echo own >$own/deep/v; done`)
	sandbox := host.spawn("slave", `mount --bind root/usr root/usr; mount --bind root/etc/open root/etc/open; mount -o remount,bind,ro root/etc
		mount --bind empty root/etc/hidden; mount --bind empty root/usr/hidden`)
	container := host.spawn("private", "mkdir a b; touch c; mount --bind -o ro root/etc/open a; mount --bind root/etc/gone b; mount --bind root/usr/v c")
	swapper.Main, swapper.Others = host.pid, func() []int { return []int{host.pid, sandbox.pid, container.pid} }

	for _, trees := range [][2]string{{"root", "next"}, {"root", "next"}, {"next", "root"}} {
		for _, top := range []string{"/etc", "/usr"} {
			testkit.Must(t, swapper.Replace(dir+"/"+trees[0]+top, dir+"/"+trees[1]+top))
		}
		v := trees[1]
		host.want("cat root/etc/v root/usr/v root/etc/hidden/v root/usr/hidden/v; touch root/etc/x && echo rw", v+" "+v+" "+v+" "+v+" rw")
		sandbox.want("cat root/etc/v root/usr/v root/etc/open/v root/*/hidden/v; touch root/etc/x || echo ro; touch root/etc/open/x && echo rw", v+" "+v+" "+v+" ro rw")
		host.want("cat root/*/own/deep/v", "own own")
		sandbox.want("cat root/etc/own/deep/v", "own")
		container.want("cat a/v c b/v; touch a/x || echo ro", v+" "+v+" root ro")
	}
	host.want("findmnt -no PROPAGATION root/etc | tail -n1", "shared")
	// At shutdown systemd unmounts each entry of the table by its path.
	host.want("umount root/*/own/deep root/*/own; grep -c $PWD/root/.../own /proc/self/mountinfo", "0")
}
