package pkgdb

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
)

func wantListed(t *testing.T, parse func([]byte) ([]Package, error), data []byte, want string) {
	t.Helper()
	packages, err := parse(data)
	testkit.Must(t, err)
	var got []string
	for _, p := range packages {
		got = append(got, p.Name+p.Architecture+" "+p.Version+"\n")
	}
	slices.Sort(got)
	if lines := slices.Sorted(strings.Lines(want)); len(got) == 0 || !slices.Equal(got, lines) {
		t.Errorf("got %q, want %q", got, lines)
	}
}

func TestDpkgListsTheSame(t *testing.T) {
	t.Parallel()
	query := testkit.NeedProgram(t, "dpkg-query")
	status, err := os.ReadFile(DpkgStatus)
	testkit.Must(t, tree.IgnoreMissing(err))
	dir := t.TempDir()
	status = append(status, `Package: removed
Status: deinstall ok config-files
Architecture: all
Version: 1

Package: held
Status: hold ok installed
Architecture: i386
Version: 2:1.0~rc1-1
Description: text
 Version: 9
 .
 Package: none
`...)
	testkit.Must(t, os.WriteFile(dir+"/status", status, 0o644))
	var want string
	listed := testkit.Run(t, query, "--admindir", dir, "-W", "-f", "${db:Status-Status} ${Package}:${Architecture} ${Version}\n").Want(t, 0, "held:i386")
	for line := range strings.Lines(listed.Stdout) {
		if state, rest, _ := strings.Cut(line, " "); state != "config-files" && state != "not-installed" {
			want += rest
		}
	}
	wantListed(t, parseDpkg, status, want)
}

// buildRPMs makes headers of many sizes, from a part of a page to several pages.
func buildRPMs(t *testing.T) []string {
	t.Helper()
	dir := t.TempDir()
	spec := "Name: none\nVersion: 1\nRelease: 1\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%description\n"
	for i := range 24 {
		spec += fmt.Sprintf("%%package -n p%d\nVersion: 1.%d\nSummary: s\n%s%%description -n p%[1]d\n%[4]s\n%%files -n p%[1]d\n",
			i, i, map[bool]string{true: "Epoch: 3\n"}[i%4 == 0], strings.Repeat("some text\n", 2*i*i))
	}
	testkit.Must(t, os.WriteFile(dir+"/spec", []byte(spec), 0o644))
	testkit.Run(t, testkit.NeedProgram(t, "rpmbuild"), "-bb", "--quiet", "--define", "_topdir "+dir, dir+"/spec").Want(t, 0)
	files, err := filepath.Glob(dir + "/RPMS/noarch/*.rpm")
	testkit.Must(t, err)
	return files
}

// asNDB stands in for SUSE's rpm, since Debian's cannot write that format.
func asNDB(t *testing.T, sqlite []byte) []byte {
	t.Helper()
	numbers := func(magic string, values ...int) []byte {
		data := []byte(magic)
		for _, value := range values {
			data = binary.LittleEndian.AppendUint32(data, uint32(value))
		}
		return data
	}
	file := append(numbers("RpmP", 0, 1, 1, 99, 0, 0, 0), bytes.Repeat(numbers("Slot", 0, 0, 0), 254)...)
	db, err := openSQLite(sqlite)
	testkit.Must(t, err)
	index := 0
	testkit.Must(t, db.eachRow("Packages", func(columns [][]byte) error {
		index++
		header := columns[1]
		blob := slices.Concat(numbers("BlbS", index, 1, len(header)), header, make([]byte, 32-len(header)%16))
		copy(file[32*index:], numbers("Slot", index, len(file)/16, len(blob)/16))
		file = append(file, blob...)
		return nil
	}))
	return file
}

func TestRPMListsTheSame(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rpm := func(args ...string) string {
		return testkit.Run(t, testkit.NeedProgram(t, "rpm"), append([]string{"--dbpath", dir, "--define", "_db_backend sqlite"}, args...)...).Want(t, 0).Stdout
	}
	rpm(append([]string{"--install", "--justdb", "--nodeps"}, buildRPMs(t)...)...)
	// Their bytes may stay in the file.
	rpm("--erase", "--justdb", "--nodeps", "p3", "p20")
	want := rpm("--query", "--all", "--queryformat", "%{NAME}.%{ARCH} %{EVR}\n")
	file, err := os.ReadFile(dir + "/rpmdb.sqlite")
	testkit.Must(t, err)

	for _, db := range []struct {
		data  []byte
		parse func([]byte) ([]Package, error)
	}{{file, parseSQLite}, {asNDB(t, file), parseNDB}} {
		wantListed(t, db.parse, db.data, want)
		if _, err := db.parse(db.data[:8192]); err == nil {
			t.Error("a database that is cut short was read")
		}
		// No damage to the start of a page, which has its structure, may cause a panic or a loop.
		random := rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			at := random.IntN(len(db.data)/4096)*4096 + random.IntN(48)
			was := db.data[at]
			db.data[at] = byte(random.Uint32())
			_, _ = db.parse(db.data)
			db.data[at] = was
		}
	}
}

func FuzzDatabases(f *testing.F) {
	page := func(start string) []byte { return append([]byte(start), make([]byte, 4096-len(start))...) }
	f.Add([]byte("Package: a\nStatus: install ok installed\nVersion: 1\n"))
	f.Add(page("RpmP\x00\x00\x00\x00\x00\x00\x00\x00\x01"))
	// The first page is its own child.
	f.Add(page("SQLite format 3\x00\x02" + strings.Repeat("\x00", 83) + "\x05\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range []func([]byte) ([]Package, error){parseDpkg, parseSQLite, parseNDB} {
			if packages, err := parse(data); err == nil && slices.ContainsFunc(packages, func(p Package) bool { return p.Name == "" }) {
				t.Errorf("a package has no name: %v", packages)
			}
		}
	})
}

func TestCompare(t *testing.T) {
	t.Parallel()
	from := []Package{
		{"same", "1", ".noarch"}, {"gone", "1", ".x86_64"}, {"patched", "1", ".noarch"},
		{"kernel", "1", ".x86_64"}, {"kernel", "2", ".x86_64"}, {"libc", "1", ".x86_64"},
	}
	to := []Package{
		{"same", "1", ".noarch"}, {"new", "1", ".x86_64"}, {"patched", "2", ".x86_64"},
		{"kernel", "2", ".x86_64"}, {"kernel", "3", ".x86_64"}, {"libc", "1", ".x86_64"}, {"libc", "1", ".i686"},
	}
	got, err := json.Marshal(Compare(from, to))
	testkit.Must(t, err)
	const want = `[{"name":"gone","from":"1","to":null},{"name":"kernel","from":"1","to":"3"},{"name":"libc.i686","from":null,"to":"1"},` +
		`{"name":"new","from":null,"to":"1"},{"name":"patched","from":"1","to":"2"}]`
	if string(got) != want {
		t.Errorf("got %s", got)
	}
}
