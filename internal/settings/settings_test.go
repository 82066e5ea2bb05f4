package settings_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

func TestAPolicyMustLetTheFollowedImageThrough(t *testing.T) {
	const (
		node    = "registry.example.com/os/node:stable"
		rejects = `{"default": [{"type": "reject"}]}`
		other   = `{"default": [{"type": "reject"}], "transports": {"docker": {"registry.example.com/other": [{"type": "insecureAcceptAnything"}]}}}`
		signed  = `{"default": [{"type": "reject"}], "transports": {"docker": {"registry.example.com/os": [{"type": "sigstoreSigned", "keyPath": "/etc/key.pub"}]}}}`
	)
	for i, c := range []struct{ policy, upgrade, booted, want string }{
		{rejects, "", "oci:/media/usb", "rejects every image:"},
		{other, "", node, ""},
		{other, `{}`, node, "rejects every image of that name"},
		{other, `{"image": "` + node + `"}`, "", "rejects every image of that name"},
		{other, `{"image": "registry.example.com/other/node"}`, node, ""},
		{signed, "", node, "/etc/key.pub, which is missing"},
		{signed, `{"image": "` + node + `"}`, "", ""},
	} {
		root := memory{registry.PolicyFile: c.policy, settings.UpgradeFile: c.upgrade}
		problems, err := settings.Check(root, c.booted)
		if got := fmt.Sprint(problems); err != nil || (len(problems) == 0) != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("row %d: %s (%v), want %q", i+1, got, err, c.want)
		}
	}
}

// memory has the files whose text is not empty.
type memory map[string]string

func (m memory) List(string) ([]string, error)        { return nil, nil }
func (m memory) ReadFile(name string) ([]byte, error) { return []byte(m[name]), nil }

func (m memory) Lstat(name string) (tree.Node, error) {
	if m[name] == "" {
		return tree.Node{}, fs.ErrNotExist
	}
	return tree.Node{Type: layers.TypeFile}, nil
}
