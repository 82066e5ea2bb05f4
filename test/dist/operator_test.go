//go:build dist

package dist_test

import (
	"crypto/x509"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func operatorArchive(t *testing.T) (file, version string) {
	t.Helper()
	found, err := filepath.Glob(testkit.Checkout(t, "dist/hostlayer-operator-*.oci.tar"))
	if err != nil || len(found) != 1 {
		t.Fatalf("dist holds %q as the operator's image, want one file: run `make test-dist`", found)
	}
	return found[0], strings.TrimSuffix(strings.TrimPrefix(filepath.Base(found[0]), "hostlayer-operator-"), ".oci.tar")
}

func TestTheOperatorsImage(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	archive, version := operatorArchive(t)
	skopeo, pushed := testkit.NeedProgram(t, "skopeo"), "docker://"+testkit.Registry(t)+"/operator:"+version
	run(t, "skopeo", "--insecure-policy", "copy", "--all", "--dest-tls-verify=false", "oci-archive:"+archive, pushed)
	index := rig.Decode[v1.Index](t, testkit.Run(t, skopeo, "inspect", "--raw", "--tls-verify=false", pushed).Want(t, 0).Stdout)

	var arches, programs []string
	for _, image := range index.Manifests {
		arch, dir := image.Platform.Architecture, t.TempDir()
		root := rig.TreeAt(t, dir+"/bundle/rootfs")
		run(t, "skopeo", "--insecure-policy", "--override-arch", arch, "copy", "--src-tls-verify=false", pushed, "oci:"+dir+"/layout:it")
		run(t, "umoci", "unpack", "--image", dir+"/layout:it", dir+"/bundle")
		config := rig.Decode[v1.Image](t, testkit.Run(t, skopeo, "inspect", "--config", "oci:"+dir+"/layout:it").Want(t, 0).Stdout).Config
		if !slices.Equal(config.Entrypoint, []string{"/usr/bin/hostlayer-operator"}) {
			t.Fatalf("the entrypoint for %s is %q", arch, config.Entrypoint)
		}
		program, err := elf.Open(root.Path(config.Entrypoint[0]))
		testkit.Must(t, err)
		if program.Machine != machines[arch] || program.Section(".interp") != nil {
			t.Errorf("the program for %s is for %s, or is not static", arch, program.Machine)
		}
		testkit.Must(t, program.Close())
		if bundle := root.Read("/etc/ssl/certs/ca-certificates.crt"); strings.Count(bundle, "BEGIN CERTIFICATE") < 50 || !x509.NewCertPool().AppendCertsFromPEM([]byte(bundle)) {
			t.Errorf("the image for %s lacks the public CAs", arch)
		}
		if arch == runtime.GOARCH {
			testkit.Run(t, "chroot", "--userspec="+config.User, root.Dir, config.Entrypoint[0], "--version").Want(t, 0, version)
		}
		arches, programs = append(arches, arch), append(programs, arch+"="+root.Path(config.Entrypoint[0]))
	}
	if want := strings.Fields(os.Getenv("HOSTLAYER_OPERATOR_ARCHES")); !slices.Equal(arches, want) {
		t.Errorf("the image is for %q, and `make test-dist` asked for %q", arches, want)
	}

	// The unpacked programs have other paths and times than those that went in.
	again := filepath.Join(t.TempDir(), "again.tar")
	run(t, "go", append([]string{"run", testkit.Checkout(t, "packaging/image"), again, version}, programs...)...)
	if read := rig.TreeAt(t, "/").Read; read(again) != read(archive) {
		t.Error("the same programs give another image")
	}
}
