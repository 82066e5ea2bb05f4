package firstboot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

const (
	seedDir          = "hostlayer/seed"
	credentialPrefix = "hostlayer."
	hostnameFile     = "/etc/hostname"
	// secretsDir is where LoadCredential= looks.
	secretsDir = "/etc/credstore"
	// maxSeedFile is what systemd allows a credential.
	maxSeedFile = 1 << 20
)

// seedFolders hold any number of files: network/NAME, or the credential hostlayer.network.NAME.
var seedFolders = []string{"network", "secrets"}

// seedFile is a file of the seed, as it goes into /etc.
type seedFile struct {
	mode uint32
	data []byte
}

// readSeed returns the seed by destination, or else every problem that it has.
func (j Job) readSeed() (map[string]seedFile, error) {
	files := map[string]seedFile{}
	var problems []error
	list := func(dir string) []fs.DirEntry {
		entries, err := os.ReadDir(dir)
		if !errors.Is(err, fs.ErrNotExist) {
			problems = append(problems, err)
		}
		return entries
	}
	add := func(from, folder, name string) {
		// Desktops leave hidden files of their own on FAT.
		if strings.HasPrefix(name, ".") {
			return
		}
		to, mode := destination(folder, name)
		if to == "" {
			j.Log.Warnf("%q is ignored: a seed holds hostname, auth.json, secrets, and network files that end in .network, .netdev, .link or .nmconnection", from)
			return
		}
		data, err := readSeedFile(from, to)
		if err != nil {
			problems = append(problems, fmt.Errorf("seed %q: %w", from, err))
		}
		files[to] = seedFile{mode, data}
	}

	top := filepath.Join(j.Places.Boot, seedDir)
	for _, entry := range list(top) {
		dir := filepath.Join(top, entry.Name())
		if !entry.IsDir() || !isSeedFolder(entry.Name()) {
			add(dir, "", entry.Name())
			continue
		}
		for _, inner := range list(dir) {
			add(filepath.Join(dir, inner.Name()), entry.Name(), inner.Name())
		}
	}
	for _, dir := range j.Places.Credentials {
		for _, entry := range list(dir) {
			name, ours := strings.CutPrefix(entry.Name(), credentialPrefix)
			if !ours || entry.Name() == imageKey {
				continue
			}
			if folder, inner, _ := strings.Cut(name, "."); isSeedFolder(folder) && inner != "" {
				add(filepath.Join(dir, entry.Name()), folder, inner)
			} else {
				add(filepath.Join(dir, entry.Name()), "", name)
			}
		}
	}
	return files, errdefs.With(errdefs.BadInput, errors.Join(problems...))
}

func isSeedFolder(name string) bool { return slices.Contains(seedFolders, name) }

// destination returns "" for a name that is no part of a seed.
func destination(folder, name string) (to string, mode uint32) {
	switch kind := path.Ext(name); {
	case strings.ContainsFunc(name, unicode.IsControl):
		return "", 0
	case folder == "" && name == "hostname":
		return hostnameFile, 0o644
	case folder == "" && name == "auth.json":
		return host.AuthFile, 0o600
	case folder == "secrets":
		return path.Join(secretsDir, name), 0o600
	case folder == "network" && kind == ".nmconnection":
		return path.Join("/etc/NetworkManager/system-connections", name), 0o600
	case folder == "network" && (kind == ".network" || kind == ".netdev" || kind == ".link"):
		// systemd-networkd reads them as a user of its own.
		return path.Join("/etc/systemd/network", name), 0o644
	}
	return "", 0
}

var hostnamePattern = regexp.MustCompile(`^(?i)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)

func readSeedFile(from, to string) ([]byte, error) {
	info, err := os.Stat(from)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSeedFile {
		return nil, errors.New("it must be a plain file of at most 1 MiB")
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return nil, err
	}
	switch to {
	case hostnameFile:
		name := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
		if len(name) > 64 || !hostnamePattern.MatchString(name) {
			return nil, fmt.Errorf("%.80q is no hostname: write up to 64 letters, digits, hyphens and dots", name)
		}
		return []byte(name + "\n"), nil
	case host.AuthFile:
		var logins struct {
			Auths map[string]struct{} `json:"auths"`
		}
		// The parser's own message would quote the file.
		if json.Unmarshal(data, &logins) != nil {
			return nil, errors.New("it is not a JSON file of logins: make one with `podman login --authfile`")
		}
	}
	return data, nil
}
