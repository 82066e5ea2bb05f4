package imagetest

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/imagetest/sandbox"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// someInstance is the instance as which a template is checked.
	someInstance = "hostlayertest"
	// canary is a unit with a fault. It comes last, so its complaint shows that all were checked.
	canary     = "/run/systemd/system/hostlayer-canary.service"
	canaryText = "[Service]\nExecStart=/hostlayer-canary\n"
)

var (
	// unitFault matches what systemd says of a line that it drops, or of a unit that it will not start.
	unitFault = matching(`(?i)ignoring|refusing|unknown|invalid|failed to|not executable|bad unit file|not be started|ordering cycle|not valid|not a valid`)
	// unitAdvice matches what it says of a unit that works as it was meant to.
	unitAdvice = matching(`(?i)deprecated|obsolete|has been removed|proceeding anyway|legacy directory|has no effect|is not supported|may be ineffective`)
	noProgram  = matching(`Command (.*) is not executable: No such file`)
	noUnit     = matching(`Unit (\S+) (not found|is masked)`)
)

// verifyUnits goes by the lines that systemd-analyze prints about the files. Its
// exit code passes over dropped lines, and counts the faults of the base's units.
func (j job) verifyUnits(files []Setting) verdict {
	byUnit := map[string][]string{}
	for _, file := range files {
		name := path.Base(file.Path)
		if dir, isDropIn := strings.CutSuffix(path.Base(path.Dir(file.Path)), ".d"); isDropIn {
			name = unitOfDropIn(dir)
		}
		if name = strings.Replace(name, "@.", "@"+someInstance+".", 1); units.CheckName(name) == nil {
			byUnit[name] = append(byUnit[name], file.Path)
		}
	}
	if len(byUnit) == 0 {
		return verdict{Skipped, "these belong to no single unit, so nothing checked:" + listed(files), ""}
	}
	if err := errors.Join(os.MkdirAll(path.Dir(canary), 0o755), os.WriteFile(canary, []byte(canaryText), 0o644)); err != nil {
		return verdict{Failed, err.Error(), ""}
	}
	// With that directory there, a script's systemctl would look for a running systemd.
	defer os.RemoveAll(path.Dir(canary)) //nolint:errcheck // the root is thrown away
	names := append(slices.Sorted(maps.Keys(byUnit)), path.Base(canary))
	env := []string{"SYSTEMD_LOG_LEVEL=warning", "SYSTEMD_COLORS=0"}
	output, err := sandbox.Command(j.Deadline, env, append([]string{"systemd-analyze", "verify", "--man=no", "--generators=yes", "--"}, names...)...)
	if found, ended := j.unfinished(output, err); ended {
		return found
	}
	if !strings.Contains(output, "/hostlayer-canary is not executable") {
		return verdict{Skipped, lines(output, "it cannot run here, so nothing checked:"+listed(files)), ""}
	}
	found := verdict{outcome: Passed}
	fstab, _ := os.ReadFile("/etc/fstab")
	mounts := mountPoints(files, string(fstab))
	for _, line := range strings.Split(output, "\n") {
		unit, rest, _ := strings.Cut(line, ": ")
		if match := noUnit.FindStringSubmatch(unit); match != nil && byUnit[match[1]] != nil {
			found.output = lines(found.output, line+" So nothing checked "+strings.Join(byUnit[match[1]], ", "))
			delete(byUnit, match[1])
			continue
		}
		about := slices.DeleteFunc(slices.Clone(files), func(file Setting) bool { return !mentions(line, file.Path) })
		if len(about) == 0 && byUnit[unit] == nil || strings.Contains(found.output+"\n", line+"\n") || unknowable(unit, rest, byUnit[unit], mounts) {
			continue
		}
		found.output = lines(found.output, line)
		if unitFault.MatchString(rest) && !unitAdvice.MatchString(rest) {
			found.outcome, found.faults = Failed, lines(append([]string{found.faults, line}, byUnit[unit]...)...)
		}
	}
	if len(byUnit) == 0 && found.outcome == Passed {
		found.outcome = Skipped
	}
	found.output = strings.ReplaceAll(found.output, "@"+someInstance+".", "@.")
	return found
}

// unitOfDropIn returns a unit that reads the drop-ins of dir, which may be those of a whole type.
func unitOfDropIn(dir string) string {
	if dir == "service" || dir == "socket" {
		return "systemd-journald." + dir
	}
	return dir
}

// mountPoints returns where the units among files, and fstab, mount something over the image.
func mountPoints(files []Setting, fstab string) (points []string) {
	for _, file := range files {
		if path.Ext(file.Path) == ".mount" {
			points = append(points, units.PathOf(path.Base(file.Path)))
		}
	}
	for line := range strings.Lines(fstab) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0][0] != '#' {
			points = append(points, path.Clean(fields[1]))
		}
	}
	return slices.DeleteFunc(points, func(point string) bool { return point == "/" })
}

// unknowable reports whether a complaint is about something that a host may well have.
func unknowable(unit, complaint string, files, mounts []string) bool {
	if match := noUnit.FindStringSubmatch(complaint); match != nil {
		// On an OpenShift node the MCO adds units of its own, such as the kubelet's.
		release, _ := os.ReadFile("/etc/os-release")
		return match[1] == unit || strings.Contains(match[1], someInstance) || bytes.Contains(release, []byte("OPENSHIFT_VERSION="))
	}
	if strings.Contains(strings.ReplaceAll(complaint, unit, ""), someInstance) {
		return true
	}
	match := noProgram.FindStringSubmatch(complaint)
	if match == nil {
		return false
	}
	return writable(match[1], mounts) || slices.ContainsFunc(files, func(file string) bool {
		text, _ := os.ReadFile(file)
		return matching(`(?m)^\s*Condition(PathExists|FileIsExecutable)`).Match(text)
	})
}

// writable reports whether a running host can make the file, or finds it on one of the mounts.
func writable(file string, mounts []string) bool {
	dir := path.Dir(file)
	for range 40 {
		if layers.IsState(dir) || slices.Contains(mounts, dir) || slices.Contains([]string{"/etc", "/run", "/tmp"}, dir) {
			return true
		}
		if target, err := os.Readlink(dir); err == nil && path.IsAbs(target) {
			dir = target
		} else if err == nil {
			dir = path.Join(path.Dir(dir), target)
		} else {
			dir = path.Dir(dir)
		}
	}
	return false
}
