//go:build vm

package vm_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/kube"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// apiService is the address of the service `kubernetes`, which a guest translates to our port.
const apiService = "10.96.0.1"

// cluster is a control plane on loopback that a kubelet can join. Unlike envtest's, it
// has the controllers and the scheduler, and a certificate that is valid in a pod.
type cluster struct {
	t           *testing.T
	dir         rig.Tree
	port, token string
}

func freePort(t *testing.T) string {
	t.Helper()
	address, err := kube.FreeAddress()
	testkit.Must(t, err)
	_, port, err := net.SplitHostPort(address)
	testkit.Must(t, err)
	return port
}

// newCluster chooses the port and the keys, and starts nothing yet.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{t: t, dir: rig.TreeAt(t, t.TempDir()), port: freePort(t), token: rand.Text()}
	// One key serves, and signs the certificates of nodes and the tokens of pods.
	testkit.Run(t, testkit.NeedProgram(t, "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster",
		"-addext", "subjectAltName=IP:127.0.0.1,IP:"+apiService, "-keyout", c.dir.Path("key"), "-out", c.dir.Path("cert")).Want(t, 0)
	c.dir.Write("tokens", c.token+",admin,admin,system:masters\n")
	c.dir.Write("admin", c.kubeconfig("127.0.0.1:"+c.port, c.token))
	return c
}

func (c *cluster) kubeconfig(server, token string) string {
	_, cert, _ := strings.Cut(rig.DataURL(c.dir.Read("cert")), ",")
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority-data: %s}}]
users: [{name: test, user: {token: %s}}]
`, server, cert, token)
}

func (c *cluster) start(m *machine) {
	t := m.t
	t.Helper()
	etcd, key, cert := "http://127.0.0.1:"+freePort(t), c.dir.Path("key"), c.dir.Path("cert")
	c.serve(t, testkit.NeedProgram(t, "etcd"), "--data-dir="+c.dir.Path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls=http://127.0.0.1:0")
	c.serve(t, testkit.NeedProgram(t, "kube-apiserver"), "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--secure-port="+c.port,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range="+apiService+"/24",
		"--tls-cert-file="+cert, "--tls-private-key-file="+key, "--client-ca-file="+cert, "--token-auth-file="+c.dir.Path("tokens"),
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged")
	c.await(m, "ok", "get", "--raw=/readyz")
	shared := []string{"--kubeconfig=" + c.dir.Path("admin"), "--secure-port=0", "--leader-elect=false"}
	c.serve(t, testkit.NeedProgram(t, "kube-scheduler"), shared...)
	// With no controller of Deployments, the operator's own does not start in the guest.
	c.serve(t, testkit.NeedProgram(t, "kube-controller-manager"), append(shared,
		"--controllers=daemonset,replicaset,serviceaccount,root-ca-cert-publisher,nodelifecycle,csrapproving,csrsigning",
		"--root-ca-file="+cert, "--cluster-signing-cert-file="+cert, "--cluster-signing-key-file="+key, "--node-monitor-grace-period=10m")...)
}

// serve runs a program until the whole chain ends. Its log stays beside the consoles.
func (c *cluster) serve(t *testing.T, program string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(rig.SharedCache(t), "consoles", c.t.Name()+"-"+filepath.Base(program)+".log"))
	testkit.Must(t, err)
	server := exec.Command(program, args...)
	server.Stdout, server.Stderr, server.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testkit.Must(t, server.Start())
	c.t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
		_ = log.Close()
	})
}

func (c *cluster) try(t *testing.T, args ...string) testkit.Result {
	t.Helper()
	return testkit.Run(t, testkit.NeedProgram(t, "kubectl"), append([]string{"--kubeconfig=" + c.dir.Path("admin"), "--cache-dir=" + c.dir.Path("cache")}, args...)...)
}

func (c *cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(c.try(t, args...).Want(t, 0).Stdout)
}

// await waits until kubectl prints want, and keeps the machine running meanwhile.
func (c *cluster) await(m *machine, want string, args ...string) {
	m.t.Helper()
	var next time.Time
	m.until(fmt.Sprintf("kubectl %s prints %q", strings.Join(args, " "), want), func() bool {
		if time.Now().Before(next) {
			return false
		}
		defer func() { next = time.Now().Add(10 * time.Second) }()
		return strings.TrimSpace(c.try(m.t, args...).Stdout) == want
	})
}
