//go:build real

package real_test

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	widgetUnit = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
	// repositoryToken is a login that the installation sees, and no image may.
	repositoryToken = "token-of-the-build-machine"
)

// shell runs a script in dir, with further variables.
func shell(t *testing.T, dir, script string, env ...string) {
	t.Helper()
	cmd := exec.Command("sh", "-euc", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	testkit.RunCommand(t, cmd).Want(t, 0)
}

// serve serves dir on loopback to whoever has the token, and counts the requests.
func serve(t *testing.T, dir string) (string, *atomic.Int64) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if _, password, _ := r.BasicAuth(); password != repositoryToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="packages"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, &requests
}

// aptRepository has a service whose script does what real ones do, and a kernel
// that is older than the base's.
func aptRepository(t *testing.T) string {
	testkit.NeedProgram(t, "dpkg-scanpackages")
	dir := t.TempDir()
	shell(t, dir, `
		umask 022
		control() {
			mkdir -p $1/DEBIAN
			printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: Test <test@example.com>\nDescription: test\n' $1 >$1/DEBIAN/control
		}
		control widget
		mkdir -p widget/usr/lib/systemd/system
		printf %s "$UNIT" >widget/usr/lib/systemd/system/widget.service
		cat >widget/DEBIAN/postinst <<-'END'
			#!/bin/sh -e
			useradd --system --uid 777 widget
			install -d -o widget -m 750 /var/lib/widget /var/log/widget
			env | tee /var/log/widget/install.log >/tmp/widget
			echo new key | tee /etc/ssh/ssh_host_widget_key >/etc/machine-id
		END
		chmod 755 widget/DEBIAN/postinst
		control small-rt
		mkdir -p small-rt/boot small-rt/usr/lib/modules/5.0-rt
		echo realtime kernel >small-rt/boot/vmlinuz-5.0-rt
		echo realtime initramfs >small-rt/boot/initrd.img-5.0-rt
		mkdir pool
		for name in widget small-rt; do dpkg-deb -Zgzip --root-owner-group --build $name pool; done
		cd pool && dpkg-scanpackages . >Packages`, "UNIT="+widgetUnit)
	return filepath.Join(dir, "pool")
}

// rpmRepository has packages with names of the MCO's table, and a default kernel.
func rpmRepository(t *testing.T) string {
	testkit.NeedProgram(t, "rpmbuild")
	testkit.NeedProgram(t, "createrepo_c")
	dir := t.TempDir()
	spec := `Name: usbguard
Version: 1
Release: 1
Summary: test
License: MIT
BuildArch: noarch
AutoReqProv: no
Provides: /bin/sh
%description
%install
cd %{buildroot}
mkdir -p usr/lib/systemd/system usr/lib/modules/6.1.0 usr/lib/modules/5.0+rt
printf %%s "$UNIT" >usr/lib/systemd/system/usbguard.service
for version in 6.1.0 5.0+rt; do echo $version | tee usr/lib/modules/$version/vmlinuz >usr/lib/modules/$version/initramfs.img; done
%post
echo usbguard:x:778:778::/:/bin/false >>/etc/passwd
%files
/usr/lib/systemd/system/usbguard.service
`
	for name, files := range map[string]string{
		"kernel-core": "/usr/lib/modules/6.1.0", "kernel-rt-core": "/usr/lib/modules/5.0+rt", "kernel-rt-modules": "", "kernel-rt-modules-extra": "",
	} {
		spec += fmt.Sprintf("%%package -n %s\nSummary: test\n%%description -n %[1]s\n%%files -n %[1]s\n%s\n", name, files)
	}
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "test.spec"), []byte(spec), 0o644))
	shell(t, dir, `rpmbuild --quiet -bb -D "_topdir $PWD" -D "_tmppath $PWD" -D '__os_install_post %nil' test.spec && createrepo_c --quiet RPMS`, "UNIT="+widgetUnit)
	return filepath.Join(dir, "RPMS")
}

// dnfBase is this machine's dnf with what it loads, and the repository's default kernel.
func dnfBase(t *testing.T, repository string) string {
	testkit.NeedProgram(t, "dnf")
	testkit.NeedProgram(t, "umoci")
	dir := t.TempDir()
	shell(t, dir, `
		umask 022
		mkdir -p root/usr/bin root/usr/lib root/usr/lib64 root/etc/rpm root/etc/dnf root/var/tmp root/tmp root/root
		for name in bin lib lib64; do ln -s usr/$name root/$name; done
		python=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
		ls -d /usr/bin/sh /usr/bin/dnf /usr/bin/rpm /usr/bin/python3 /usr/lib/rpm/macros /usr/lib/rpm/rpmrc /usr/lib/rpm/platform /usr/lib/locale/C.utf8 "$python" >files
		for name in dnf libdnf hawkey libcomps rpm gpg; do ls -d /usr/lib/python3/dist-packages/$name >>files; done
		ldd /usr/bin/sh /usr/bin/rpm /usr/bin/python3 $(find $(cat files) -name '*.so') | grep -v ':$' | grep -o '/[^ ]*' | sort -u | sed 's|^/lib|/usr/lib|' >libraries
		tar -ch --exclude='config-3*' --exclude=test -T files -T libraries 2>/dev/null | tar -x -C root
		echo '%_dbpath /usr/lib/sysimage/rpm' >root/etc/rpm/macros
		printf '[main]\n' >root/etc/dnf/dnf.conf
		echo 9 | install -D /dev/stdin root/etc/dnf/vars/releasever
		echo root:x:0:0::/root:/bin/sh >root/etc/passwd
		echo root:x:0: >root/etc/group
		echo '#!/bin/sh' | install -D /dev/stdin root/usr/lib/systemd/systemd
		rpm --root "$PWD/root" --dbpath /usr/lib/sysimage/rpm --install "$REPOSITORY"/noarch/kernel-core-*.rpm
		umoci init --layout image && umoci new --image image:base
		tar -c -C root . >root.tar && umoci raw add-layer --image image:base root.tar`, "REPOSITORY="+repository)
	return "oci:" + dir + "/image:base"
}

// packagesLayer returns the contents of each entry of the image's packages layer.
func packagesLayer(t *testing.T, image rig.Image) map[string]string {
	t.Helper()
	var found []string
	for _, layer := range rig.Manifest(t, image).Layers {
		if layer.Annotations[layers.AnnotationRole] == layers.RolePackages {
			found = append(found, layer.Digest.String())
		}
	}
	if len(found) != 1 {
		t.Fatalf("the image has %d packages layers, want 1", len(found))
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(image.Image, "docker://"), "@")
	response, err := http.Get("http://" + strings.Replace(name, "/", "/v2/", 1) + "/blobs/" + found[0])
	testkit.Must(t, err)
	defer response.Body.Close() //nolint:errcheck // only read
	plain, err := gzip.NewReader(response.Body)
	testkit.Must(t, err)
	entries := map[string]string{}
	for archive := tar.NewReader(plain); ; {
		head, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		testkit.Must(t, err)
		data, err := io.ReadAll(archive)
		testkit.Must(t, err)
		entries["/"+head.Name] = string(data)
	}
}
