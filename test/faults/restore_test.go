//go:build faults

package faults_test

import (
	"maps"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	savedDir = "/var/lib/hostlayer/saved"
	// inTheWay is a managed file that the host has made a directory.
	inTheWay = "/etc/only-two"
)

// drift spoils the managed paths of the release "two".
func drift(t *testing.T, root rig.Tree) {
	root.Write("/etc/app.conf", "drifted")
	root.Write("/var/lib/app/conf", "drifted")
	testkit.Must(t, os.Remove(root.Path(inTheWay)))
	root.Write(inTheWay+"/first", "first")
	root.Write(inTheWay+"/sub/second", "second")
	testkit.Must(t, os.RemoveAll(root.Path("/var/lib/two")))
	testkit.Must(t, os.Chmod(root.Path("/root/.profile"), 0o600))
}

// wantPartlyRestored checks that each path is local or restored, and that a
// local file has left its place only for a whole saved copy.
func (tr *trial) wantPartlyRestored(t *testing.T, root view) {
	t.Helper()
	local, restored := tr.oldRoot, tr.direct.root
	names := maps.Clone(root)
	maps.Copy(names, local)
	for name := range names {
		if root[name] == local[name] || strings.HasPrefix(name, savedDir) || path.Base(name) == durable.TempSuffix {
			continue
		}
		// No rename puts a file in place of a directory.
		if between := name == inTheWay && root[name] == ""; root[name] != restored[name] && !between {
			t.Errorf("%s is %q, neither the local %q nor the image's %q", name, root[name], local[name], restored[name])
		}
		if local[name] != "" && root[savedDir+name] != local[name] {
			t.Errorf("the local %s was %q, and its saved copy is %q", name, local[name], root[savedDir+name])
		}
	}
}
