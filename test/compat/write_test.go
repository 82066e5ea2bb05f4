//go:build compat

package compat_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var write = flag.Bool("write", false, "replace "+goldens)

// TestWriteGoldens is `make compat-goldens`. Only the released programs run in it.
func TestWriteGoldens(t *testing.T) {
	if !*write {
		t.Skip("runs only for `make compat-goldens`")
	}
	if !testkit.IsRealRoot() {
		t.Fatal("a real host's xattrs are written only by root: use sudo")
	}
	programs := rig.Released(t)
	testkit.Must(t, os.RemoveAll(goldens))
	out := rig.TreeAt(t, goldens)
	w := newWorkspace(t, programs)
	out.Write("flags.txt", listFlags(w, builder)+listFlags(w, applier, "adopt", "state-files", "completion"))
	out.Write("images.txt", makeImages(w))
	makeHost(w)
	for _, name := range []string{"images", "cache", "host"} {
		testkit.Run(t, "tar", "-c", "-z", "--sort=name", "--numeric-owner", "--xattrs", "--xattrs-include=*.overlay.*",
			"--exclude=host/run/*", "-f", out.Path(name+".tar.gz"), "-C", w.Dir, name).Want(t, 0)
	}
	out.Write("host.txt", listing(t, w.Path("host")))
	for name, story := range hostStories {
		out.Write("roots/"+name+".txt", listing(t, story(newWorkspace(t, programs).withHost()).Dir))
	}
	for name := range sessions {
		text, err := json.MarshalIndent(play(t, programs, name), "", "  ")
		testkit.Must(t, err)
		out.Write("commands/"+name+".json", string(text)+"\n")
	}
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[a-z-]+)(?: (\S+))?  `)
	// samples has a value for each kind of flag that is more than text.
	samples = map[string]string{"SIZE": "1GiB", "DURATION": "1h30m", "OS/ARCH": "linux/arm64", "FORMAT": "json"}
)

// listFlags has a line for a command, for each of its flags, and so on for its subcommands.
func listFlags(w workspace, command string, hidden ...string) string {
	lines := command + "\n"
	_, help, _ := strings.Cut(w.run(command+" --help").Want(w.t, 0).Stdout, "Usage:")
	_, flags, _ := strings.Cut(help, "\nFlags:")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		short, long, kind := match[1], match[2], match[3]
		if kind != "" {
			long += "=" + cmp.Or(samples[kind], "text")
		}
		lines += command + " " + long + "\n"
		if short != "" {
			lines += command + " " + short + "\n"
		}
	}
	_, commands, _ := strings.Cut(help, "Available Commands:")
	for _, match := range commandLine.FindAllStringSubmatch(commands, -1) {
		hidden = append(hidden, match[1])
	}
	for _, name := range hidden {
		lines += listFlags(w, command+" "+name)
	}
	return lines
}

// makeImages fills the layout images and the folder cache, and returns the images' listing.
func makeImages(w workspace) string {
	t := w.t
	// The bases go into the same layout, under their own tags.
	var index v1.Index
	single, err := smallbase.Write(t.TempDir(), smallbase.Files(), []tarball.File{
		tarball.Regular("/etc/default/base", 0o644, []byte("base\n")),
		tarball.Regular("/usr/lib/systemd/system/old.service", 0o644, []byte(smallbase.Service)),
		tarball.Symlink("/etc/systemd/system/multi-user.target.wants/old.service", "/usr/lib/systemd/system/old.service"),
	})
	testkit.Must(t, err)
	for _, base := range [][2]string{{"base", single}, {"bases", rig.MultiBase(t, "amd64", "arm64")}} {
		dir := rig.TreeAt(t, strings.Split(base[1], ":")[1])
		testkit.Run(t, "cp", "-rT", dir.Dir, w.Path("images")).Want(t, 0)
		own := rig.Decode[v1.Index](t, dir.Read("index.json"))
		own.Manifests[0].Annotations[v1.AnnotationRefName] = base[0]
		index.Versioned, index.Manifests = own.Versioned, append(index.Manifests, own.Manifests[0])
	}
	text, err := json.Marshal(index)
	testkit.Must(t, err)
	w.Write("images/index.json", string(text))

	const build = builder + " build --json --cache-dir cache --source https://example.com/configs --revision 0123abc --to oci:images:"
	w.run(build+"both --applier programs --base oci:images:bases "+recipes["one"]).Want(t, 0)
	var out strings.Builder
	for _, tag := range slices.Sorted(maps.Keys(recipes)) {
		image := rig.Built(t, w.run(build+tag+" --strict"+onBase+recipes[tag]))
		fmt.Fprintf(&out, "image %s %s\n", tag, image.Digest)
		manifest, config := w.manifest("images", tag)
		for i, layer := range manifest.Layers {
			fmt.Fprintf(&out, "  layer %s\n    digest  %s\n    diff ID %s\n",
				cmp.Or(layer.Annotations["io.hostlayer.config"], layer.Annotations["io.hostlayer.layer"], "base"), layer.Digest, config.RootFS.DiffIDs[i])
			// The other images add nothing of another kind.
			if tag == "two" {
				entries := testkit.Run(t, "tar", "-tv", "--utc", "-f", w.Path("images/blobs/sha256/"+layer.Digest.Encoded())).Want(t, 0)
				for line := range strings.Lines(entries.Stdout) {
					out.WriteString("    " + line)
				}
			}
		}
	}
	return out.String()
}

// makeHost leaves image one as the rollback, two booted, three failed and four staged.
func makeHost(w workspace) {
	t := w.t
	testkit.Must(t, os.Mkdir(w.Path("host"), 0o755))
	w.onHost("install oci:images:one --karg console=ttyS0").Want(t, 0)
	root := w.mount()
	root.Write("etc/local", "made under one\n")
	root.Write("etc/passwd", root.Read("etc/passwd")+"local:x:3000:10::/home/local:/bin/sh\n")
	root.Write("var/lib/app/data", "the host's own\n")
	testkit.Must(t, os.Chown(root.Path("etc/local"), 3000, 10))
	w.onHost("apply oci:images:two").Want(t, 0)
	root = w.mount()
	root.Write("etc/local", "edited under two\n")
	testkit.Must(t, os.Remove(root.Path("etc/motd")))
	testkit.Must(t, os.RemoveAll(root.Path("etc/default")))
	root.Write("etc/default/local", "in a directory that was made anew\n")
	testkit.Must(t, os.Symlink("local", root.Path("etc/local-link")))

	// The small base's systemd cannot start, and the released init records that.
	w.onHost("apply oci:images:three").Want(t, 0)
	testkit.Unmount(t, root.Dir)
	host := rig.HostAt(t, w.Path("host"))
	next := nextInit(t, host.Disk())
	testkit.Run(t, "mount", "--bind", filepath.Join(w.programs, "hostlayer-init"), host.Disk().Path(next)).Want(t, 0)
	runInit(t, host.Sysroot, next)
	testkit.Unmount(t, host.Sysroot)
	host.UseUpTries()

	root = w.mount()
	w.onHost("apply oci:images:four").Want(t, 0)
	root.Write("etc/after-staging/file", "made after staging\n")
	testkit.Unmount(t, root.Dir)
}
