package imagetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/check"
	"github.com/hostlayer/hostlayer/builder/internal/imagetest/sandbox"
)

// validator is a program that checks a kind of file, and changes nothing that matters.
type validator struct {
	name string
	// paths are patterns of the files that it reads. It runs if a config sets one.
	paths []string
	// interpreters stands in for paths, and takes the scripts whose #! names one.
	interpreters []string
	// command runs for each file if it has the word FILE, and otherwise once.
	command string
	// prepare does what a boot would have done before. Its failures do not count.
	prepare []string
	// fault matches the lines that show a mistake, whatever the exit code is.
	fault *regexp.Regexp
	// lenient is for a program whose exit code says nothing.
	lenient bool
	// payload is for a shell, which does not read what follows a script's own end.
	payload bool
	// unsure matches the output of a failure that is not the files': the program
	// is too old for the command, or wants what only a running host has.
	unsure *regexp.Regexp
	// judge, if set, stands in for all of the above but paths and the command's first word.
	judge func(j job, files []Setting) verdict
}

// verdict is what one run of a validator found.
type verdict struct {
	outcome Outcome
	output  string
	// faults is the part of the output that shows a mistake.
	faults string
}

const sysusers = "systemd-sysusers"

var (
	matching = regexp.MustCompile
	// A daemon's own test may open a certificate, look up a name or bind an address.
	needsHost = matching(`(?i)/(var|run|srv|mnt|home)/.*no such file|host not found|could not resolve|name resolution|cannot assign requested address|operation not permitted|invalid argument`)
)

// in returns a pattern for each folder of settings that systemd's programs read.
func in(patterns ...string) (all []string) {
	for _, pattern := range patterns {
		all = append(all, "/etc/"+pattern, "/usr/lib/"+pattern, "/usr/local/lib/"+pattern, "/lib/"+pattern)
	}
	return all
}

// validators are in the order in which they run.
var validators = []validator{
	{name: "systemd-analyze", paths: in("systemd/system/*.*", "systemd/system/*.d/*.conf"), command: "systemd-analyze", judge: job.verifyUnits},
	{
		name: "quadlet", paths: []string{"/etc/containers/systemd/*", "/usr/share/containers/systemd/*"},
		command: "/usr/lib/systemd/system-generators/podman-system-generator --dryrun --no-kmsg-log",
	},
	{name: "systemd-sysusers", paths: in("sysusers.d/*.conf"), command: "systemd-sysusers --dry-run FILE", fault: matching(`\.conf:\d+: (Unknown|Syntax|Missing|Failed|Invalid)`), unsure: matching(`unrecognized option`)},
	// With --clean it reads every line, and makes nothing.
	{name: "systemd-tmpfiles", paths: in("tmpfiles.d/*.conf"), command: "systemd-tmpfiles --clean --boot FILE", prepare: []string{sysusers}, unsure: matching(`Failed to (resolve|replace) specifier`)},
	// With this prefix it reads every line, and sets nothing.
	{name: "systemd-sysctl", paths: append(in("sysctl.d/*.conf"), "/etc/sysctl.conf"), command: "/lib/systemd/systemd-sysctl --prefix=/hostlayer FILE"},
	{name: "udevadm", paths: in("udev/rules.d/*.rules"), command: "udevadm verify --no-style --no-summary FILE", prepare: []string{sysusers}, unsure: matching(`Unknown (command|operation)|missing or unknown command|unrecognized option`)},
	{name: "systemd-hwdb", paths: []string{"/etc/udev/hwdb.d/*.hwdb"}, command: "systemd-hwdb update", fault: matching(`^\[?/etc/.*\.hwdb:\d+`)},
	{name: "modprobe", paths: in("modprobe.d/*.conf"), command: "modprobe --config FILE --showconfig --dirname " + workDir, fault: matching(`ignoring bad line`)},
	{name: "findmnt", paths: []string{"/etc/fstab"}, command: "findmnt --verify", fault: matching(`parse error at`), lenient: true},
	{
		name: "sshd", paths: []string{"/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d/*.conf"}, command: "sshd -t -h " + workDir + "/host-key",
		prepare: []string{sysusers, "mkdir -p /run/sshd /var/empty/sshd", "ssh-keygen -q -t ecdsa -N '' -f " + workDir + "/host-key"},
		unsure:  matching(`no hostkeys available|Missing privilege separation|Privilege separation user`),
	},
	{name: "ssh", paths: []string{"/etc/ssh/ssh_config", "/etc/ssh/ssh_config.d/*.conf"}, command: "ssh -T -G localhost"},
	// Without -f it would refuse the modes 0600 and 0644, which sudo takes.
	{name: "visudo", paths: []string{"/etc/sudoers", "/etc/sudoers.d/*"}, command: "visudo -c -f FILE"},
	{name: "nft", paths: []string{"/etc/nftables.conf", "/etc/sysconfig/nftables.conf"}, command: "nft -c -f FILE", unsure: matching(`Interface does not exist|Could not (process rule|resolve)|Operation not|Netlink|cache initialization`)},
	{name: "NetworkManager", paths: []string{"/etc/NetworkManager/NetworkManager.conf", "/etc/NetworkManager/conf.d/*.conf"}, command: "NetworkManager --print-config"},
	{name: "chronyd", paths: []string{"/etc/chrony.conf", "/etc/chrony/chrony.conf", "/etc/chrony/conf.d/*.conf"}, command: "chronyd -p -f FILE", unsure: matching(`invalid option`)},
	{name: "rsyslogd", paths: []string{"/etc/rsyslog.conf", "/etc/rsyslog.d/*.conf"}, command: "rsyslogd -N1", prepare: []string{sysusers}, unsure: needsHost},
	{name: "logrotate", paths: []string{"/etc/logrotate.conf", "/etc/logrotate.d/*"}, command: "logrotate --debug FILE", prepare: []string{sysusers}, fault: matching(`(?m)^(error|warning): .*:\d+ |^error: Ignoring`), lenient: true},
	{name: "dnsmasq", paths: []string{"/etc/dnsmasq.conf", "/etc/dnsmasq.d/*.conf"}, command: "dnsmasq --test --conf-file=FILE"},
	{name: "nginx", paths: []string{"/etc/nginx/*.conf", "/etc/nginx/*/*"}, command: "nginx -t -q", prepare: []string{sysusers}, unsure: needsHost},
	{name: "haproxy", paths: []string{"/etc/haproxy/haproxy.cfg"}, command: "haproxy -c -f FILE", prepare: []string{sysusers}, unsure: needsHost},
	{name: "sh", interpreters: []string{"sh", "dash"}, command: "sh -n FILE", payload: true},
	// A script may turn extglob on as it runs.
	{name: "bash", interpreters: []string{"bash"}, command: "bash -O extglob -n FILE", payload: true},
	{name: "python3", interpreters: []string{"python3"}, command: "python3 -m py_compile FILE"},
}

// ValidatorNames lists the validators in the order in which they run.
func ValidatorNames() (names []string) {
	for _, v := range validators {
		names = append(names, v.name)
	}
	return names
}

func (v validator) reads(file string) bool {
	if strings.Contains(v.command, "FILE") && check.IsSetAside(path.Base(file)) {
		return false
	}
	if v.interpreters != nil {
		return slices.Contains(v.interpreters, interpreterOf(file))
	}
	return slices.ContainsFunc(v.paths, func(pattern string) bool {
		matched, _ := path.Match(pattern, file)
		return matched
	})
}

// head returns the first bytes of a file, or none if it cannot be read.
func head(name string, size int64) []byte {
	file, err := os.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close() //nolint:errcheck // only read
	data, _ := io.ReadAll(io.LimitReader(file, size))
	return data
}

// interpreterOf returns the name of the program that runs a script, or "".
func interpreterOf(name string) string {
	for _, word := range interpreter(head(name, 256)) {
		if path.Base(word) != "env" && !strings.HasPrefix(word, "-") {
			return path.Base(word)
		}
	}
	return ""
}

// words splits a command of the table, in which two quotes are an empty word, and puts file in.
func words(command, file string) []string {
	all := strings.Fields(command)
	for i, word := range all {
		all[i] = strings.Replace(strings.Trim(word, "'"), "FILE", file, 1)
	}
	return all
}

// validate runs v on its files. set holds all that configs set, for the blame.
func (j job) validate(v validator, files, set []Setting) Result {
	result := Result{Name: v.name, Outcome: Passed}
	program := words(v.command, "")[0]
	if _, err := exec.LookPath(program); err != nil {
		result.Outcome, result.Output = Skipped, "the image has no "+program+", so nothing checked:"+listed(files)
		return result
	}
	for _, command := range v.prepare {
		_, _ = sandbox.Command(j.Deadline, nil, words(command, "")...)
	}
	runs := [][]Setting{files}
	if strings.Contains(v.command, "FILE") {
		runs = slices.Collect(slices.Chunk(files, 1))
	}
	for _, files := range runs {
		found := j.judge(v, files)
		switch result.Output = lines(result.Output, found.output); {
		case found.outcome == Failed:
			result.Outcome = Failed
			result.Blame = append(result.Blame, blame(found.faults, files, set)...)
		case found.outcome == Skipped && result.Outcome == Passed:
			result.Outcome = Skipped
		}
	}
	for _, setting := range result.Blame {
		result.Output = lines(result.Output, fmt.Sprintf("the config %s sets %s", setting.Config, setting.Path))
	}
	return result
}

func (j job) judge(v validator, files []Setting) verdict {
	if v.judge != nil {
		return v.judge(j, files)
	}
	args := words(v.command, files[0].Path)
	// sshd insists on its whole path.
	args[0], _ = exec.LookPath(args[0])
	output, err := sandbox.Command(j.Deadline, nil, args...)
	var faults string
	for line := range strings.Lines(output) {
		if v.fault != nil && v.fault.MatchString(line) {
			faults += line
		}
	}
	switch found, ended := j.unfinished(output, err); {
	case faults != "":
		return verdict{Failed, faults, faults}
	case ended:
		return found
	case err == nil || v.lenient || v.payload && j.passesUpToItsEnd(v, files[0].Path):
		return verdict{outcome: Passed}
	case v.unsure != nil && v.unsure.MatchString(output):
		return verdict{Skipped, lines(output, "that cannot be judged here, so nothing checked:"+listed(files)), ""}
	}
	return verdict{Failed, lines(output, path.Base(args[0])+": "+err.Error()), output}
}

// passesUpToItsEnd runs v on the part of a script that the shell would read.
func (j job) passesUpToItsEnd(v validator, script string) bool {
	text := head(script, check.MaxScript)
	end, _ := check.ScriptEnd(string(text))
	part := workDir + "/script"
	if end == 0 || os.WriteFile(part, bytes.Join(bytes.SplitAfter(text, []byte("\n"))[:end], nil), 0o600) != nil {
		return false
	}
	_, err := sandbox.Command(j.Deadline, nil, words(v.command, part)...)
	return err == nil
}

// unfinished is the verdict on a program that did not start, or did not exit by itself.
func (j job) unfinished(output string, err error) (found verdict, is bool) {
	var exit *exec.ExitError
	if reason := j.cannotRun(err); reason != "" {
		return verdict{Skipped, reason, ""}, true
	}
	if err == nil || errors.As(err, &exit) && exit.Exited() {
		return verdict{}, false
	}
	return verdict{Failed, lines(output, err.Error()), output}, true
}

// blame returns the paths that faults names. If it names none of files, any of those may be the cause.
func blame(faults string, files, set []Setting) []Setting {
	named := slices.DeleteFunc(slices.Clone(set), func(s Setting) bool {
		return !mentions(faults, s.Path) && (!slices.Contains(files, s) || !mentions(faults, path.Base(s.Path)))
	})
	if !slices.ContainsFunc(named, func(s Setting) bool { return slices.Contains(files, s) }) {
		return append(named, files...)
	}
	return named
}

// mentions reports whether name is in text, and not as a part of a longer name.
func mentions(text, name string) bool {
	return strings.Contains(text, name) && matching(`(^|[^\w./@-])`+regexp.QuoteMeta(name)+`\.?($|[^\w./@-])`).MatchString(text)
}

func listed(files []Setting) (text string) {
	for _, file := range files {
		text += "\n  " + file.Path + ", of " + file.Config
	}
	return text
}
