package firstboot

import (
	"bytes"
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
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const (
	credentialPrefix = "hostlayer."
	hostnameFile     = "/etc/hostname"
	// secretsDir is where LoadCredential= looks.
	secretsDir = "/etc/credstore"
	// maxSeedFile is what systemd allows a credential.
	maxSeedFile = 1 << 20
)

// seedFolders hold any number of files: network/NAME, or the credential hostlayer.network.NAME.
var seedFolders = []string{"network", "secrets"}

// litter matches, in lower case, what desktops leave in any folder that they show.
var litter = regexp.MustCompile(`^(\._.*|\.ds_store|\.localized|\.fseventsd|\.spotlight-v100|\.temporaryitems|\.trashes|\.trash-\d+|__macosx|` +
	`\.directory|(eh)?thumbs\.db|desktop\.ini|\$recycle\.bin|system volume information|.*:zone\.identifier)$`)

// fold returns a name as FAT compares it.
func fold(name string) string { return strings.ToLower(strings.TrimRight(name, ". ")) }

// seedEntry is a file that was given as part of a seed.
type seedEntry struct {
	path string
	// folder is one of seedFolders, or empty.
	folder, name string
	isDir        bool
}

// seedFile is a file of the seed, as it goes into /etc.
type seedFile struct {
	mode uint32
	data []byte
}

func list(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	return entries, tree.IgnoreMissing(err)
}

// listPartition returns what hostlayer/seed holds. An offline host's boot
// partition may be a plain directory, so the filesystem is not left to match names.
func listPartition(boot string) (all []seedEntry, err error) {
	each := func(dir string, visit func(path string, entry fs.DirEntry)) {
		entries, errList := list(dir)
		err = errors.Join(err, errList)
		for _, entry := range entries {
			visit(filepath.Join(dir, entry.Name()), entry)
		}
	}
	named := func(dir, name string, visit func(path string)) {
		each(dir, func(path string, entry fs.DirEntry) {
			if fold(entry.Name()) == name {
				visit(path)
			}
		})
	}
	named(boot, "hostlayer", func(own string) {
		named(own, "seed", func(seed string) {
			each(seed, func(path string, entry fs.DirEntry) {
				folder := fold(entry.Name())
				if !entry.IsDir() || !slices.Contains(seedFolders, folder) {
					all = append(all, seedEntry{path, "", entry.Name(), entry.IsDir()})
					return
				}
				each(path, func(path string, inner fs.DirEntry) {
					all = append(all, seedEntry{path, folder, inner.Name(), inner.IsDir()})
				})
			})
		})
	})
	return all, err
}

func listCredentials(dir string) (all []seedEntry, err error) {
	entries, err := list(dir)
	for _, entry := range entries {
		name, ours := strings.CutPrefix(entry.Name(), credentialPrefix)
		if !ours || entry.Name() == imageKey {
			continue
		}
		given := seedEntry{path: filepath.Join(dir, entry.Name()), name: name, isDir: entry.IsDir()}
		if folder, inner, _ := strings.Cut(name, "."); slices.Contains(seedFolders, folder) && inner != "" {
			given.folder, given.name = folder, inner
		}
		all = append(all, given)
	}
	return all, err
}

// readSeed returns the seed by destination, or else every problem that it has.
func (j Job) readSeed() (map[string]seedFile, error) {
	onPartition, err := listPartition(j.Places.Boot)
	problems := []error{err}
	var credentials []seedEntry
	for _, dir := range j.Places.Credentials {
		entries, err := listCredentials(dir)
		credentials, problems = append(credentials, entries...), append(problems, err)
	}

	files := map[string]seedFile{}
	// taken holds, by folded destination, the last file of the partition that leads there.
	taken := map[string]seedEntry{}
	for i, entry := range slices.Concat(onPartition, credentials) {
		if litter.MatchString(fold(entry.name)) {
			continue
		}
		to, mode := entry.destination()
		if to == "" {
			j.Log.Warnf("%q is ignored: a seed holds hostname, auth.json, secrets, and network files that end in .network, .netdev, .link or .nmconnection", entry.path)
			continue
		}
		data, err := j.readSeedFile(entry, to)
		if rival, found := taken[fold(to)]; found && i >= len(onPartition) {
			j.Log.Infof("%q is not used, since the credential %q outranks it", rival.path, filepath.Base(entry.path))
			theirs, _ := rival.destination()
			delete(files, theirs)
			delete(taken, fold(to))
		} else if found {
			err = errors.Join(err, fmt.Errorf("to FAT it has the same name as %q: keep one of them", rival.path))
		} else if i < len(onPartition) {
			taken[fold(to)] = entry
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("seed %q: %w", entry.path, err))
		}
		files[to] = seedFile{mode, data}
	}
	return files, errdefs.With(errdefs.BadInput, errors.Join(problems...))
}

// destination returns "" for a name that is no part of a seed.
func (e seedEntry) destination() (to string, mode uint32) {
	name, hidden := fold(e.name), strings.HasPrefix(e.name, ".")
	// The programs that read network files know their endings in lower case only.
	stem, kind := strings.TrimRight(e.name, ". "), path.Ext(name)
	stem = strings.TrimSuffix(stem, path.Ext(stem))
	switch {
	case name == "", strings.ContainsFunc(name, unicode.IsControl), hidden && (e.isDir || e.folder != "secrets"):
		return "", 0
	case e.folder == "" && name == "hostname":
		return hostnameFile, 0o644
	case e.folder == "" && name == "auth.json":
		return host.AuthFile, 0o600
	case e.folder == "secrets":
		return path.Join(secretsDir, e.name), 0o600
	case e.folder == "network" && kind == ".nmconnection":
		return path.Join("/etc/NetworkManager/system-connections", stem+kind), 0o600
	case e.folder == "network" && (kind == ".network" || kind == ".netdev" || kind == ".link"):
		// systemd-networkd reads them as a user of its own.
		return path.Join("/etc/systemd/network", stem+kind), 0o644
	}
	return "", 0
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// text returns a text file as an editor on the host would have saved it.
func text(data []byte) (string, error) {
	data, _, err := transform.Bytes(encodings.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return "", errdefs.Errorf(errdefs.BadInput, "it is not text, or is UTF-16 with no byte-order mark: save it as UTF-8")
	}
	return lineEnds.Replace(string(data)), nil
}

var hostnamePattern = regexp.MustCompile(`^(?i)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)

func (j Job) readSeedFile(from seedEntry, to string) ([]byte, error) {
	info, err := os.Stat(from.path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSeedFile {
		return nil, errors.New("it must be a plain file of at most 1 MiB")
	}
	data, err := os.ReadFile(from.path)
	if err != nil || from.folder == "secrets" {
		return data, err
	}
	contents, err := text(data)
	if err != nil {
		return nil, err
	}
	data = []byte(contents)
	switch to {
	case hostnameFile:
		name := strings.TrimSpace(contents)
		if len(name) > 64 || !hostnamePattern.MatchString(name) {
			return nil, fmt.Errorf("%.80q is no hostname: write up to 64 letters, digits, hyphens and dots", name)
		}
		return []byte(name + "\n"), nil
	case host.AuthFile:
		if err := settings.CheckLogins(data); err != nil {
			return nil, err
		}
	}
	if !utf8.Valid(data) {
		j.Log.Warnf("%q is not UTF-8, so a setting with an accent or the like will not work: save it as UTF-8", from.path)
	}
	return data, nil
}
