//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const filesPerConfig = 10

// work is a set of configs, both as MachineConfigs and as the plain files that the peers take.
type work struct {
	lab     *lab
	configs string
	// context holds the folder "files".
	context string
	units   []string
}

func (l *lab) newWork(count int) *work {
	w := &work{lab: l, configs: l.TempDir(), context: l.TempDir()}
	for i := range count {
		w.units = append(w.units, fmt.Sprintf("app-%04d.service", i))
		w.writeConfig(i, 0)
	}
	return w
}

// edit changes one file of the lowest config.
func (w *work) edit() { w.writeConfig(0, w.lab.next()) }

func (w *work) writeConfig(i, edit int) {
	name := fmt.Sprintf("app-%04d", i)
	body := "storage:\n  files:\n"
	for j := range filesPerConfig {
		path, text := fmt.Sprintf("/etc/%s/%d.conf", name, j), fmt.Sprintf("# edit %d\n", edit)
		for line := range 12 {
			text += fmt.Sprintf("setting-%d = value-%d-%d\n", line, i, j)
		}
		edit = 0
		w.lab.write(w.files()+path, text)
		body += fmt.Sprintf("    - {path: %s, mode: 0644, contents: {source: %q}}\n", path, rig.DataURL(text))
	}
	unit := "[Service]\nExecStart=/bin/true " + name + "\n[Install]\nWantedBy=multi-user.target\n"
	w.lab.write(w.files()+"/etc/systemd/system/"+w.units[i], unit)
	body += fmt.Sprintf("systemd:\n  units:\n    - {name: %s, enabled: true, contents: %q}\n", w.units[i], unit)
	w.lab.write(filepath.Join(w.configs, name+".yaml"), rig.Config(name, "3.4.0", body))
}

func (w *work) files() string { return w.context + "/files" }

func (w *work) containerfile(base string) string {
	return fmt.Sprintf("FROM %s\nCOPY files/ /\nRUN systemctl enable %s\n", base, strings.Join(w.units, " "))
}

// tar returns a new archive of the files.
func (w *work) tar() string {
	archive := filepath.Join(w.lab.TempDir(), "files.tar")
	w.lab.run("tar", "-C", w.files(), "-cf", archive, "etc")
	return archive
}

func (l *lab) write(name, text string) {
	testkit.Must(l, os.MkdirAll(filepath.Dir(name), 0o755))
	testkit.Must(l, os.WriteFile(name, []byte(text), 0o644))
}
