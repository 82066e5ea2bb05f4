package e2e_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestEnablingUnitsThatHaveNoContents(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t, []tarball.File{
		tarball.Regular("/usr/lib/systemd/system/auditd.service", 0o644, []byte(smallbase.Service)),
	}).Light()
	image := pipeline.Build(rig.Config("50-units", "3.2.0", `
		systemd:
		  units:
		    - {name: auditd.service, enabled: true}
		    - {name: echo@.service, contents: "[Install]\nWantedBy=multi-user.target\n"}
		    - {name: echo@foo.service, enabled: true}
		    - {name: absent.service, enabled: true}
	`))
	if len(image.Warnings) != 1 || !strings.Contains(image.Warnings[0], "absent.service") {
		t.Errorf("the warnings are %q, want one about absent.service", image.Warnings)
	}
	root := rig.Installed(t, image).Root
	root.WantLink(wants+"auditd.service", "/usr/lib/systemd/system/auditd.service")
	root.WantAbsent("/etc/systemd/system/auditd.service")
	root.WantLink(wants+"echo@foo.service", "/etc/systemd/system/echo@.service")
	root.WantAbsent(wants + "absent.service")
}

func TestCompressionLeavesNoTraceInTheImage(t *testing.T) {
	t.Parallel()
	const path, text = "/etc/containers/registries.conf", "unqualified-search-registries = []\n"
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write([]byte(text))
	testkit.Must(t, errors.Join(err, writer.Close()))

	pipeline := layoutPipeline(t)
	plain := pipeline.Build(rig.FileConfig("50-a", path, text))
	compressed := pipeline.Build(rig.Config("50-a", "3.4.0",
		`storage: {files: [{path: `+path+`, contents: {compression: gzip, source: "`+rig.DataURL(packed.String())+`"}}]}`))
	if compressed.Digest != plain.Digest {
		t.Errorf("gzip gives %s, and the plain text %s", compressed.Digest, plain.Digest)
	}
}

func TestAFileBehindADanglingLinkIntoVarReachesAHost(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t, []tarball.File{tarball.Symlink("/opt", "var/opt")}).Light()
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a")))
	host.Update(pipeline.Build(rig.FileConfig("50-a", "/opt/a/b", "b")))
	host.Root.WantLink("/opt", "var/opt")
	host.Root.WantFile("/var/opt/a/b", "b")
}
