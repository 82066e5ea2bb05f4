package firstboot_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const (
	lan    = "[Match]\nName=en*\n\n[Network]\nDescription=Büro\n"
	logins = "{\n  \"auths\": {}\n}\n"
	// binary starts like UTF-16, and has a line end of Windows.
	binary = "\xff\xfe\x00k\r\n"
)

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, contents := range files {
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o600))
	}
}

func read(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	testkit.Must(t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(name)
		files[name[len(dir)+1:]] = string(data)
		return err
	}))
	return files
}

func seededJob(t *testing.T, seed map[string]string) (*host, firstboot.Job, *strings.Builder) {
	h, job := newJob(t)
	log := new(strings.Builder)
	job.Log = notice.New(log)
	write(t, job.Places.Boot+"/hostlayer/seed", seed)
	return h, job, log
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func utf16(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
	return func(text string) string {
		saved, _ := unicode.UTF16(order, mark).NewEncoder().String(crlf(text))
		return saved
	}
}

func TestASeedWorksAsPeopleSaveIt(t *testing.T) {
	clean := map[string]string{
		"hostname": "node-7\n", "hostlayer/auth.json": logins, "systemd/network/10-Lan.network": lan,
		"NetworkManager/system-connections/wifi.nmconnection": lan, "credstore/Token": binary, "credstore/.env": "A=1\r\n",
	}
	for name, save := range map[string]func(string) string{
		"clean": strings.Clone, "CRLF": crlf, "UTF-8 with a mark": func(text string) string { return "\ufeff" + crlf(text) },
		"UTF-16": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16, big end first": utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			_, job, log := seededJob(t, nil)
			write(t, job.Places.Boot+"/HOSTLAYER/Seed", map[string]string{
				"HOSTNAME": save("node-7\n"), "Auth.JSON": save(logins), "Network/10-Lan.NETWORK": save(lan), "Network/wifi.nmconnection.": save(lan),
				"SECRETS/Token": binary, "SECRETS/.env": "A=1\r\n",
				"desktop.ini": "", ".DS_Store": "", "Network/._10-Lan.NETWORK": "\x00", "SECRETS/Thumbs.db": "", "SECRETS/.Trashes/501": "",
			})
			job.Places.KernelArguments, job.Places.Credentials = nil, []string{t.TempDir()}
			write(t, job.Places.Credentials[0], map[string]string{"hostlayer.image": save("registry.invalid/node\n")})
			want(t, job, firstboot.Staged)
			if got := read(t, string(job.Places.Etc)); !maps.Equal(got, clean) || strings.Contains(log.String(), "warning") {
				t.Errorf("/etc holds %q\n%s", got, log)
			}
		})
	}
}

func TestNoFileOfASeedIsDroppedInSilence(t *testing.T) {
	names := []string{"hostname.txt", ".hostname", "network/.lan.network", "network/lan.network.txt", "secrets/TOKEN"}
	seed := map[string]string{"secrets/.git/HEAD": "", "network/latin.network": "# B\xfcro\n"}
	for _, name := range names {
		seed[name] = "x"
	}
	_, job, log := seededJob(t, seed)
	job.SeedOnly, job.Places.Credentials = true, []string{t.TempDir()}
	write(t, job.Places.Credentials[0], map[string]string{"hostlayer.secrets.token": "given", "hostlayer.secrets...": ""})
	want(t, job, firstboot.Seeded)
	for _, name := range append(names, "secrets/.git", "hostlayer.secrets...", `latin.network" is not UTF-8`) {
		if !strings.Contains(log.String(), name) {
			t.Errorf("no word of %s in:\n%s", name, log)
		}
	}
	if got := read(t, string(job.Places.Etc)); len(got) != 2 || got["credstore/token"] != "given" {
		t.Errorf("/etc holds %q", got)
	}
}

func TestAnAmbiguousSeedIsRefused(t *testing.T) {
	for phrase, seed := range map[string]map[string]string{
		"save it as UTF-8": {"network/lan.network": utf16(unicode.LittleEndian, unicode.IgnoreBOM)(lan)},
		"file of logins":   {"auth.json": `{"auths": {"registry.invalid": {"auth": "user:pass"}}}`},
		"keep one of them": {"hostname": "a", "HOSTNAME": "b"},
	} {
		_, job, _ := seededJob(t, seed)
		wantError(t, job, phrase)
	}
}

func TestSecretsLeaveTheBootPartition(t *testing.T) {
	for _, cutOff := range []bool{false, true} {
		h, job, _ := seededJob(t, map[string]string{
			"hostname": "a", "notes.txt": "", "network/lan.network": lan,
			"AUTH.JSON": logins, "auth.json.bak": logins, "Secrets/token": "secret", "network/wifi.nmconnection": lan,
			"network/wg.netdev": utf16(unicode.LittleEndian, unicode.UseBOM)("[WireGuard]\nPrivateKey=k\n"),
		})
		seed := job.Places.Boot + "/hostlayer/seed"
		// The second name shows what becomes of the bytes.
		testkit.Must(t, os.Link(seed+"/Secrets/token", job.Places.Boot+"/blocks"))
		want(t, job, firstboot.Staged)
		h.at = firstboot.Position{Booted: "target"}
		if want(t, job, firstboot.Pending); len(read(t, seed)) != 8 {
			t.Errorf("before the end, the seed holds %q", read(t, seed))
		}
		h.at.Proven = true
		want(t, job, firstboot.Done)
		if cutOff {
			record := job.Places.Var + "/lib/hostlayer/firstboot"
			testkit.Must(t, os.Rename(record+"-done.json", record+".json"))
			write(t, seed, map[string]string{"Secrets/token": "\x00\x00\x00ret"})
			want(t, job, firstboot.Unchanged)
			_, err := os.Stat(record + "-done.json")
			testkit.Must(t, err)
		}
		if left := slices.Sorted(maps.Keys(read(t, seed))); strings.Join(left, " ") != "hostname network/lan.network notes.txt" {
			t.Errorf("the seed still holds %q", left)
		}
		if blocks, kept := read(t, job.Places.Boot)["blocks"], read(t, string(job.Places.Etc))["credstore/token"]; strings.Trim(blocks, "\x00") != "" || kept != "secret" {
			t.Errorf("the partition has %q, and the host %q", blocks, kept)
		}
	}
}

func TestSecretsThatStayDrawAWarning(t *testing.T) {
	_, job, log := seededJob(t, map[string]string{"hostname": "a", "auth.json": logins, "secrets/token": "secret"})
	job.Places.KernelArguments = nil
	want(t, job, firstboot.NoImage)
	if got := log.String(); strings.Count(got, "stays unencrypted") != 2 || !strings.Contains(got, `auth.json" stays`) || !strings.Contains(got, `token" stays`) {
		t.Errorf("the log is %q", got)
	}
}

func TestASeedThatIsLinkedFromElsewhereIsNotErased(t *testing.T) {
	h, job, _ := seededJob(t, nil)
	own, seed := t.TempDir(), map[string]string{"auth.json": logins, "secrets/token": "secret"}
	write(t, own, seed)
	testkit.Must(t, os.MkdirAll(job.Places.Boot+"/hostlayer", 0o755))
	testkit.Must(t, os.Symlink(own, job.Places.Boot+"/hostlayer/seed"))
	want(t, job, firstboot.Staged)
	h.at = firstboot.Position{Booted: "target", Proven: true}
	want(t, job, firstboot.Done)
	if left, kept := read(t, own), read(t, string(job.Places.Etc))["credstore/token"]; !maps.Equal(left, seed) || kept != "secret" {
		t.Errorf("the folder holds %q, and the host %q", left, kept)
	}
}
