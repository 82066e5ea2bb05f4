package e2e_test

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var historySeeds = flag.Uint64("history-seeds", 2, "how many histories TestUpdatedHostEqualsAFreshOne draws")

// Every base has the first two services. The others come and go, as do the configs' users.
var (
	historyServices = []string{"db", "web", "cron", "mail", "queue"}
	historyUsers    = []string{"ann", "ben", "cy"}
)

func someOf(random *rand.Rand, names []string, always int) []string {
	picked := slices.Concat(names[:always], slices.DeleteFunc(slices.Clone(names[always:]), func(string) bool { return random.IntN(2) == 0 }))
	random.Shuffle(len(picked), func(i, j int) { picked[i], picked[j] = picked[j], picked[i] })
	return picked
}

// drawBase installs services in any order, which decides their IDs.
func drawBase(t *testing.T, random *rand.Rand) *rig.Pipeline {
	services, version := someOf(random, historyServices, 2), []byte(fmt.Sprint(random.Int()))
	files, shells := rig.Accounts(101, services...), "/bin/sh\n"
	for i, name := range services {
		id, peer := 101+i, 101+slices.Index(services, "web")
		program, shared := tarball.Regular("/usr/bin/"+name, 0o2755, version), tarball.Regular("/usr/share/"+name, 0o640, version)
		program.Xattrs, shared.Xattrs = map[string]string{"security.capability": netRaw}, map[string]string{rig.ACLXattr: rig.ACL(id, peer)}
		shells += program.Path + "\n"
		files = append(files, shared, rig.Owned(program, 0, id),
			rig.Owned(tarball.File{Path: program.Path + "-too", Type: layers.TypeHardlink, Target: program.Path, Mode: program.Mode}, 0, id),
			rig.Owned(tarball.Dir("/etc/"+name, 0o750), id, peer),
			rig.Owned(tarball.Regular("/etc/"+name+"/conf", 0o640, version), 0, id),
			rig.Owned(tarball.Regular("/etc/"+name+"/key", 0o600, version), id, id),
			rig.Owned(tarball.Regular("/etc/"+name+"/extra", 0o644, version), id, 0),
			rig.Owned(tarball.Dir("/var/lib/"+name, 0o750), id, id),
			// A host's copy is its data, and does not follow later versions.
			rig.Owned(tarball.Regular("/var/lib/"+name+"/seed", 0o600, []byte(name)), id, peer))
	}
	return rig.NewPipeline(t, append(files,
		tarball.Regular("/etc/shells", 0o644, []byte(shells)), tarball.Regular("/var/lib/dpkg/status", 0o644, version),
		tarball.Regular("/etc/subuid", 0o644, nil), tarball.Regular("/etc/subgid", 0o644, nil))).Light()
}

func drawConfig(random *rand.Rand) string {
	var users, files []string
	for _, name := range someOf(random, historyUsers, 0) {
		users = append(users, fmt.Sprintf("{name: %s, groups: [%s], sshAuthorizedKeys: [ssh-ed25519 AAAA%d]}", name, []string{"", "db", "wheel"}[random.IntN(3)], random.IntN(2)))
		for _, dir := range someOf(random, []string{"/etc", "/usr/share", "/var/lib"}, 0) {
			files = append(files, fmt.Sprintf(`{path: %s/of-%s, user: {name: %[2]s}, group: {name: db}, contents: {source: "data:,%d"}}`, dir, name, random.IntN(2)))
		}
	}
	if random.IntN(2) == 0 {
		files = append(files, `{path: /etc/web/extra, append: [{source: "data:,more"}]}`)
	}
	return rig.Config("50-drawn", "3.4.0", fmt.Sprintf("passwd: {users: [%s]}\nstorage: {files: [%s]}", strings.Join(users, ", "), strings.Join(files, ", ")))
}

// edit is what an administrator does, by name, so that it means the same on any host.
type edit struct {
	name string
	// isState says that a rollback does not take it back.
	isState bool
	do      func(t *testing.T, root rig.Tree)
}

func drawEdit(random *rand.Rand) edit {
	service, other, text := historyServices[random.IntN(2)], historyServices[random.IntN(2)], fmt.Sprint(random.IntN(1e6))
	writeAs := func(name string) func(*testing.T, rig.Tree) {
		return func(t *testing.T, root rig.Tree) {
			root.Write(name, text)
			testkit.Must(t, os.Chown(root.Path(name), root.ID(accounts.PasswdPath, other), root.ID(accounts.GroupPath, service)))
		}
	}
	edits := []edit{
		{"edit the conf of " + service, false, func(_ *testing.T, root rig.Tree) { root.Write("/etc/"+service+"/conf", text) }},
		{"give away the conf of " + service, false, writeAs("/etc/" + service + "/conf")},
		{"add to /etc/" + service, false, writeAs("/etc/" + service + "/" + text)},
		{"add data of " + service, true, writeAs("/var/lib/" + service + "/" + text)},
		{"delete the key of " + service, false, func(t *testing.T, root rig.Tree) { testkit.Must(t, os.RemoveAll(root.Path("/etc/"+service+"/key"))) }},
		{"chmod /etc/" + service, false, func(t *testing.T, root rig.Tree) { testkit.Must(t, os.Chmod(root.Path("/etc/"+service), 0o710)) }},
		{"add a shell", false, func(_ *testing.T, root rig.Tree) { root.Append("/etc/shells", "/opt/"+text+"\n") }},
		{"useradd", false, func(t *testing.T, root rig.Tree) { useradd(t, root, "local"+text, 1000) }},
		{"useradd --system", false, func(t *testing.T, root rig.Tree) { useradd(t, root, "local"+text, 101) }},
	}
	return edits[random.IntN(len(edits))]
}

// useradd takes the first free ID and range, and makes a file of the user's. As the
// manual advises, it keeps off the IDs of accounts that a rollback has taken away.
func useradd(t *testing.T, root rig.Tree, name string, id int) {
	ledger, _ := os.ReadFile(root.Path(idLedger))
	for strings.Contains(root.Read(accounts.PasswdPath)+root.Read(accounts.GroupPath), fmt.Sprintf(":%d:", id)) ||
		regexp.MustCompile(fmt.Sprintf(`"id": %d\b`, id)).Match(ledger) {
		id++
	}
	root.Append(accounts.PasswdPath, fmt.Sprintf("%s:x:%d:%[2]d::/:/bin/sh\n", name, id))
	root.Append(accounts.GroupPath, fmt.Sprintf("%s:x:%d:\n", name, id))
	root.Append(accounts.ShadowPath, name+":!:1::::::\n")
	start := 100000
	for strings.Contains(root.Read(accounts.SubUIDPath), fmt.Sprintf(":%d:", start)) {
		start += 65536
	}
	root.Append(accounts.SubUIDPath, fmt.Sprintf("%s:%d:65536\n", name, start))
	root.Write("/etc/of-"+name, name)
	testkit.Must(t, os.Chown(root.Path("/etc/of-"+name), id, id))
}

// byName describes each path of a root, and each line of its account files, with names in place of IDs.
func byName(t *testing.T, root rig.Tree) map[string]string {
	found := map[string]string{}
	testkit.Must(t, filepath.Walk(root.Dir, func(file string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(file, root.Dir)
		if name == "/sysroot" || name == "/var/lib/hostlayer" {
			return fs.SkipDir
		}
		if err != nil {
			return err
		}
		contents, _ := os.Readlink(file)
		switch {
		case slices.Contains(slices.Concat(accounts.Paths(), accounts.RangePaths(), []string{"/etc/shells"}), name):
			describeLines(t, root, name, found)
		case info.Mode().IsRegular() && name != "/etc/machine-id":
			contents = root.Read(name)
		}
		if twin, err := os.Lstat(file + "-too"); err == nil {
			contents += fmt.Sprint(" linked: ", os.SameFile(info, twin))
		}
		found[name] = fmt.Sprintf("%s %s %q %.200q", info.Mode(), root.Owner(name), root.Xattr(name, "security.capability"), contents)
		return nil
	}))
	return found
}

// describeLines also checks that no two accounts share an ID.
func describeLines(t *testing.T, root rig.Tree, file string, found map[string]string) {
	holders := map[string]string{}
	for line := range strings.Lines(root.Read(file)) {
		row := accounts.Row(strings.Split(strings.TrimSpace(line), ":"))
		name := row[accounts.Name]
		if column, ok := map[string]int{accounts.PasswdPath: 2, accounts.GroupPath: 2, accounts.SubUIDPath: 1, accounts.SubGIDPath: 1}[file]; ok {
			if holder, taken := holders[row[column]]; taken {
				t.Errorf("%s and %s share %s in %s", holder, name, row[column], file)
			}
			holders[row[column]], row[column] = name, ""
		}
		switch file {
		case accounts.PasswdPath:
			row[accounts.PasswdGID] = fmt.Sprint("own group: ", row[accounts.PasswdGID] == strconv.Itoa(root.ID(accounts.GroupPath, name)))
		case accounts.GroupPath:
			row[accounts.Members] = fmt.Sprint(slices.Sorted(slices.Values(row.List(accounts.Members))))
		}
		found[file+" "+name] = strings.Join(row, ":")
	}
}

// past is a deployment: its image, and the edits that its /etc has.
type past struct {
	image rig.Image
	edits []edit
}

type history struct {
	t                *testing.T
	random           *rand.Rand
	host             *rig.Host
	booted, rollback *past
	data             []edit
	base             *rig.Pipeline
}

// nextImage always differs from the ones before, and mostly has a new base.
func (h *history) nextImage() rig.Image {
	if h.base == nil || h.random.IntN(3) > 0 {
		h.base = drawBase(h.t, h.random)
	}
	return h.base.Build(drawConfig(h.random), rig.FileConfig("40-serial", "/etc/serial", fmt.Sprint(h.random.Int())),
		rig.DisruptionPolicy("files: [{path: /etc, actions: [{type: None}]}, {path: /usr, actions: [{type: None}]}, {path: /var, actions: [{type: None}]}]"))
}

func (h *history) edit() string {
	e := drawEdit(h.random)
	if e.do(h.t, h.host.Root); e.isState {
		h.data = append(h.data, e)
	} else {
		h.booted.edits = append(h.booted.edits, e)
	}
	return e.name
}

func (h *history) step() string {
	t, host := h.t, h.host
	switch roll := h.random.IntN(10); {
	case roll < 3:
		return h.edit()
	case roll < 5 && h.rollback != nil:
		host.Run("rollback").Want(t, 0)
		host.Boot()
		h.booted, h.rollback = h.rollback, h.booted
		return "roll back"
	case roll == 5:
		// The image runs, and its health check fails.
		host.Pull("apply", h.nextImage()).Want(t, 0)
		host.Boot()
		failBooted(t, host)
		host.Boot()
		h.rollback = nil
		host.Run("gc", "--rollback").Want(t, 0)
		return "a failed boot"
	}
	image := h.nextImage()
	host.Pull("apply", image).Want(t, 0)
	done := "stage, " + h.edit()
	if h.random.IntN(2) == 0 {
		// Where the change allows no live switch, this leaves it to the boot.
		done += ", --now: " + host.Pull("apply", image, "--now").Stdout
	}
	if host.Status().Booted.ID() != image.Digest {
		host.Boot()
	}
	h.booted, h.rollback = &past{image, slices.Clone(h.booted.edits)}, h.booted
	return done
}

// check compares the host with a new one. It may have more only of what is left of accounts that the image lacks.
func (h *history) check() {
	t, fresh := h.t, rig.HostAt(h.t, testkit.Mount(h.t, "tmpfs", ""))
	if booted := h.host.Status().Booted.ID(); booted != h.booted.image.Digest {
		t.Fatalf("booted %s, want %s", booted, h.booted.image.Digest)
	}
	h.host.Run("verify").Want(t, 0)
	fresh.Pull("install", h.booted.image).Want(t, 0)
	fresh.Boot()
	defer fresh.Shutdown()
	var leftovers []string
	for _, name := range slices.Concat(historyServices, historyUsers) {
		if fresh.Root.ID(accounts.PasswdPath, name) < 0 {
			leftovers = append(leftovers, name)
		}
	}
	for _, e := range slices.Concat(h.booted.edits, h.data) {
		e.do(t, fresh.Root)
	}
	got, want := byName(t, h.host.Root), byName(t, fresh.Root)
	for _, name := range slices.Sorted(maps.Keys(got)) {
		file, line, _ := strings.Cut(name, " ")
		isLeftover := func(account string) bool {
			return line == account || tree.Within(file, "/var/lib/"+account) || tree.Within(file, "/home/"+account)
		}
		if got[name] != want[name] && (want[name] != "" || !slices.ContainsFunc(leftovers, isLeftover)) {
			t.Errorf("%s is\n  %s, and on a fresh host\n  %s", name, got[name], want[name])
		}
		delete(want, name)
	}
	for name := range want {
		t.Errorf("%s is missing", name)
	}
}

func TestUpdatedHostEqualsAFreshOne(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	for seed := range *historySeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := &history{t: t, random: rand.New(rand.NewPCG(seed, 0)), host: rig.HostAt(t, testkit.Mount(t, "tmpfs", ""))}
			h.booted = &past{image: h.nextImage()}
			h.host.Pull("install", h.booted.image).Want(t, 0)
			h.host.Boot()
			for i := 0; i < 12 && !t.Failed(); i++ {
				before := h.booted
				if t.Log(h.step()); h.booted != before || i == 11 {
					h.check()
				}
			}
		})
	}
}
