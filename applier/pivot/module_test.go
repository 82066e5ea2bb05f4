package pivot

import (
	"os"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestModulesAreLentToTheLayerOfModprobe(t *testing.T) {
	testkit.NeedRoot(t)
	base, packages := testkit.Scratch(t), testkit.Scratch(t)
	testkit.Must(t, os.MkdirAll(base+"/modules/old", 0o755))
	testkit.Must(t, os.MkdirAll(packages+"/modules/new", 0o755))
	testkit.Must(t, withModules(packages, base, "/modules", func() error {
		_, err := os.Stat(base + "/modules/new")
		return err
	}))
	if !exists(base + "/modules/old") {
		t.Error("the lent modules are still mounted")
	}
}
