// Command demo-fleet rolls images out to three offline hosts, through a real API
// server. `make demo-fleet` runs it in a mount namespace of its own.
package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/test/internal/kube"
)

var nodes = []string{"node-1", "node-2", "node-3"}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo-fleet:", err)
		os.Exit(1)
	}
}

// demo does nothing more after its first error.
type demo struct {
	*kube.Cluster
	err error
}

func run() (err error) {
	for _, program := range kube.Programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w: install %s, as .ci/install does", err, strings.Join(kube.Programs, ", "))
		}
	}
	checkout, err := os.Getwd()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "hostlayer-fleet-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, syscall.Unmount(dir, syscall.MNT_DETACH), os.Remove(dir)) }()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return err
	}
	if _, err := smallbase.Write(filepath.Join(dir, "base"), smallbase.Files()); err != nil {
		return err
	}
	fmt.Println("== Start etcd and kube-apiserver, and `kubectl apply -k operator/deploy`")
	cluster, err := kube.Start(dir, filepath.Join(checkout, "operator/deploy"))
	if err != nil {
		return err
	}
	defer cluster.Stop()
	d := &demo{Cluster: cluster, err: errors.Join(os.Chdir(dir), os.Setenv("PATH", filepath.Join(checkout, "bin")+":"+os.Getenv("PATH")),
		os.Setenv("KUBECONFIG", cluster.Admin), os.Setenv("HOME", dir), os.Setenv("XDG_CACHE_HOME", dir))}

	d.step("Build two images, and install the first on three hosts")
	d.quietly(`for v in one two; do
		echo "{variant: openshift, version: 4.18.0, metadata: {name: 50-os, labels: {machineconfiguration.openshift.io/role: worker}},
			storage: {files: [{path: /etc/release, contents: {inline: $v}}]}}" | tr -d '\t' >os.bu
		hostlayer build --base oci:base --to oci:images:$v os.bu; done`)
	defer d.start("hostlayer-controller", "", "controller").Kill()
	for _, node := range nodes {
		d.quietly(`mkdir $1 $1-root && mount -t tmpfs -o size=128m tmpfs $1 &&
			hostlayer-applier --sysroot $1 install oci:images:one && hostlayer-applier --sysroot $1 mount $1-root`, node)
		d.err = errors.Join(d.err, d.AddNode(node, "workers"))
		defer d.start("hostlayer-agent", node, "agent", "--node", node, "--sysroot", node).Kill()
	}
	d.err = errors.Join(d.err, d.AddPool("workers", "oci:images:one", "2"))
	d.follow("Updated")
	d.step("The pool is at rest", "kubectl get hostpools")

	const setImage = `kubectl patch hostpool workers --type merge -p '{"spec": {"osImageURL": "oci:images:%s"}}'`
	d.step("Fill one disk, and set the second image: no node is touched", "cat /dev/zero >node-3/filler 2>/dev/null || true", fmt.Sprintf(setImage, "two"))
	d.follow("Degraded")
	d.step("Make room: one node moves, and then two at a time", "rm node-3/filler")
	d.follow("Updated")
	d.step("All run the second image", "kubectl get hostpools", "kubectl get hostnodes", "grep two node-?-root/etc/release")
	d.step("Set the former image: the hosts roll back", fmt.Sprintf(setImage, "one"))
	d.follow("Updated")
	d.step("Done. The cluster and the hosts are removed", "grep one node-?-root/etc/release")
	return d.err
}

func (d *demo) step(title string, lines ...string) {
	if d.err == nil {
		fmt.Printf("\n== %s\n", title)
	}
	for _, line := range lines {
		if d.err == nil {
			fmt.Printf("$ %s\n%s", line, d.quietly(line))
		}
	}
}

func (d *demo) quietly(script string, args ...string) (output []byte) {
	if d.err == nil {
		if output, d.err = exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); d.err != nil {
			d.err = fmt.Errorf("%s: %w\n%s", script, d.err, output)
		}
	}
	return output
}

func (d *demo) start(account, node string, args ...string) (process *kube.Process) {
	kubeconfig, err := d.Account(account, node)
	if d.err = errors.Join(d.err, err); d.err == nil {
		process, d.err = kube.Background(exec.Command("hostlayer-operator", append(args, "--kubeconfig", kubeconfig)...), d.Path("operator.log"))
	}
	return process
}

// follow prints what the pool waits for until a condition holds. `mount` stands in for each reboot.
func (d *demo) follow(until string) {
	said := ""
	for deadline := time.Now().Add(5 * time.Minute); d.err == nil; time.Sleep(200 * time.Millisecond) {
		var pool kube.HostPool
		var hosts struct{ Items []kube.HostNode }
		d.err = errors.Join(d.Do(http.MethodGet, kube.HostPools+"/workers", "", &pool), d.Do(http.MethodGet, kube.HostNodes, "", &hosts))
		if c := pool.Condition(until); c.Status == "True" {
			fmt.Printf("   %s: %s\n", until, c.Message)
			return
		}
		if c := pool.Condition("Updating"); c.Status == "True" && c.Message != said {
			said = c.Message
			fmt.Printf("   %s\n", said)
		}
		for _, host := range hosts.Items {
			if host.Status.Reason == "Restarting" {
				fmt.Printf("%s", d.quietly(`if hostlayer-applier --sysroot $1 status | grep -q '(Staged)'; then
					umount -R $1-root && hostlayer-applier --sysroot $1 mount $1-root >/dev/null && echo "   $1 reboots"; fi`, host.Metadata.Name))
			}
		}
		if time.Now().After(deadline) {
			d.err = fmt.Errorf("the pool is not %s: %+v", until, pool.Status)
		}
	}
}
