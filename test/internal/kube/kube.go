// Package kube runs etcd and kube-apiserver on loopback, with operator/deploy
// applied. It speaks plain HTTP, since only the operator links the Kubernetes client.
package kube

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Programs must be on the PATH.
var Programs = []string{"etcd", "kube-apiserver", "kubectl"}

// Cluster is a control plane with no scheduler, controller manager or kubelet.
type Cluster struct {
	// Admin is the kubeconfig of an administrator.
	Admin string

	dir, url, token string
	http            *http.Client
	apiFlags        []string
	etcd, api       *Process
}

// Process is a program that runs in the background.
type Process struct {
	Cmd *exec.Cmd
	// Ended is closed once it has exited.
	Ended chan struct{}
}

// Background starts cmd, and appends its output to the file log. It dies with this process.
func Background(cmd *exec.Cmd, log string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = out, out, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.Ended)
	}()
	return p, nil
}

// Running reports whether p has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.Ended:
		return false
	default:
		return true
	}
}

// Kill ends p, which may be nil, and its children, with no warning.
func (p *Process) Kill() {
	if p != nil && p.Running() {
		_ = syscall.Kill(-p.Cmd.Process.Pid, syscall.SIGKILL)
		<-p.Ended
	}
}

// FreeAddress returns an address on loopback that nothing listens on.
func FreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// Start starts a cluster that keeps its files in dir, and applies the kustomize base deploy.
func Start(dir, deploy string) (_ *Cluster, err error) {
	store, errStore := FreeAddress()
	peer, errPeer := FreeAddress()
	address, errAddress := FreeAddress()
	key, errKey := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(errStore, errPeer, errAddress, errKey); err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, url: "https://" + address, token: rand.Text()}
	der, err := x509.MarshalECPrivateKey(key)
	if err := errors.Join(err,
		os.WriteFile(c.Path("accounts.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600),
		os.WriteFile(c.Path("tokens"), []byte(c.token+",admin,admin,system:masters\n"), 0o600),
	); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	if c.etcd, err = Background(exec.Command("etcd", "--data-dir", c.Path("etcd"), "--unsafe-no-fsync", "--listen-client-urls", "http://"+store, "--advertise-client-urls", "http://"+store,
		"--listen-peer-urls", "http://"+peer), c.Path("etcd.log")); err != nil {
		return nil, err
	}
	_, port, _ := strings.Cut(address, ":")
	c.apiFlags = []string{
		"--etcd-servers", "http://" + store, "--bind-address", "127.0.0.1", "--secure-port", port, "--cert-dir", c.Path("certs"),
		"--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.0.0.0/24",
		"--authorization-mode", "RBAC", "--token-auth-file", c.Path("tokens"), "--disable-admission-plugins", "ServiceAccount",
		"--service-account-issuer", c.url, "--service-account-key-file", c.Path("accounts.key"), "--service-account-signing-key-file", c.Path("accounts.key"),
	}
	if err := c.StartServer(); err != nil {
		return nil, err
	}
	if c.Admin, err = c.kubeconfig("admin", c.token); err != nil {
		return nil, err
	}
	if _, err := c.Kubectl("apply", "-k", deploy); err != nil {
		return nil, err
	}
	_, err = c.Kubectl("wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")
	return c, err
}

// Path returns a name in the cluster's folder.
func (c *Cluster) Path(name string) string { return filepath.Join(c.dir, name) }

// StartServer starts kube-apiserver, and waits until it is ready.
func (c *Cluster) StartServer() (err error) {
	if c.api, err = Background(exec.Command("kube-apiserver", c.apiFlags...), c.Path("apiserver.log")); err != nil {
		return err
	}
	for deadline := time.Now().Add(4 * time.Minute); c.api.Running() && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		roots := x509.NewCertPool()
		if certificate, _ := os.ReadFile(c.Path("certs/apiserver.crt")); c.http == nil && roots.AppendCertsFromPEM(certificate) {
			c.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
		}
		if c.http != nil && c.Do(http.MethodGet, "/readyz", "", nil) == nil {
			return nil
		}
	}
	log, _ := os.ReadFile(c.Path("apiserver.log"))
	return fmt.Errorf("kube-apiserver is not ready:\n%s", log[max(0, len(log)-3000):])
}

// StopServer kills kube-apiserver.
func (c *Cluster) StopServer() { c.api.Kill() }

// Stop ends the cluster.
func (c *Cluster) Stop() {
	c.api.Kill()
	c.etcd.Kill()
}

// Kubectl runs kubectl as the administrator. A later --kubeconfig replaces that.
func (c *Cluster) Kubectl(args ...string) (string, error) {
	out, err := exec.Command("kubectl", append([]string{"--kubeconfig", c.Admin, "--cache-dir", c.Path("kubectl")}, args...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return string(out), err
}

func (c *Cluster) kubeconfig(name, token string) (string, error) {
	file := c.Path(name + ".kubeconfig")
	return file, os.WriteFile(file, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
`, c.url, c.Path("certs/apiserver.crt"), token), 0o600)
}

// Account returns a kubeconfig of a shipped service account. Its token names the node, if one is given, as a pod's does.
func (c *Cluster) Account(name, node string) (string, error) {
	request := `{"spec": {"expirationSeconds": 7200}}`
	if node != "" {
		request = fmt.Sprintf(`{"spec": {"expirationSeconds": 7200, "boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": %q}}}`, node)
	}
	var answer struct{ Status struct{ Token string } }
	if err := c.Do(http.MethodPost, "/api/v1/namespaces/hostlayer-system/serviceaccounts/"+name+"/token", request, &answer); err != nil {
		return "", err
	}
	return c.kubeconfig(name+"-"+node, answer.Status.Token)
}

// Do makes a request as the administrator; a PATCH is a merge patch. into may be nil, or an io.Writer.
func (c *Cluster) Do(method, path, body string, into any) error {
	answer, err := c.request(context.Background(), method, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Close() }()
	switch into := into.(type) {
	case nil:
		_, err = io.Copy(io.Discard, answer)
	case io.Writer:
		_, err = io.Copy(into, answer)
	default:
		err = json.NewDecoder(answer).Decode(into)
	}
	return err
}

func (c *Cluster) request(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	// A server that has just started refuses watches for a moment.
	if response.StatusCode == http.StatusTooManyRequests {
		_ = response.Body.Close()
		time.Sleep(200 * time.Millisecond)
		return c.request(ctx, method, path, body)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(response.Body)
		return nil, errors.Join(fmt.Errorf("%s %s: %s: %s", method, path, response.Status, bytes.TrimSpace(text)), response.Body.Close())
	}
	return response.Body, nil
}

// Watch calls see with each version of the objects at path, in order, until ctx or the API server ends. stop waits for that.
func Watch[T any](ctx context.Context, c *Cluster, path string, see func(object T, deleted bool)) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := c.request(ctx, http.MethodGet, path+"?watch=true&resourceVersion=0", "")
	if err != nil {
		cancel()
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer func() { _ = stream.Close() }()
		for decoder := json.NewDecoder(stream); ; {
			var event struct {
				Type   string
				Object T
			}
			if decoder.Decode(&event) != nil {
				return
			}
			see(event.Object, event.Type == "DELETED")
		}
	}()
	return func() {
		cancel()
		<-ended
	}, nil
}
