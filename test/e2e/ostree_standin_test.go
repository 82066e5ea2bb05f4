package e2e_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/test/internal/bootc"
)

// The stand-ins follow what the source and the manuals of the real programs say,
// traps included. Any call that they do not know fails.
var standIns = []string{"bootc", "rpm-ostree", "ostree", "restorecon"}

// release is a version of a tool. The stand-ins differ by it where the sources of the tags do.
type release string

var (
	oldest = map[string]release{"bootc": "1.1.0", "rpm-ostree": "2023.3"}
	newest = map[string]release{"bootc": "1.16.9", "rpm-ostree": "2026.2"}
)

func (r release) before(other release) bool {
	var a, b [3]int
	_, _ = fmt.Sscanf(string(r), "%d.%d.%d", &a[0], &a[1], &a[2])
	_, _ = fmt.Sscanf(string(other), "%d.%d.%d", &b[0], &b[1], &b[2])
	return slices.Compare(a[:], b[:]) < 0
}

const standInServer = "HOSTLAYER_STAND_IN"

type standInCall struct {
	Args  []string
	Input string
}

// Under a stand-in's name, the test binary hands its call to the test.
func init() {
	if os.Getenv(standInServer) == "" {
		return
	}
	input, _ := io.ReadAll(os.Stdin)
	call, _ := json.Marshal(standInCall{append([]string{filepath.Base(os.Args[0])}, os.Args[1:]...), string(input)})
	response, err := http.Post(os.Getenv(standInServer), "application/json", bytes.NewReader(call)) //nolint:bodyclose // the process ends
	if err != nil {
		panic(err)
	}
	if response.StatusCode != http.StatusOK {
		_, _ = io.Copy(os.Stderr, response.Body)
		os.Exit(1)
	}
	_, _ = io.Copy(os.Stdout, response.Body)
	os.Exit(0)
}

func (h *ostreeHost) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var call standInCall
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		panic(err)
	}
	line := strings.Join(call.Args, " ")
	if h.calls = append(h.calls, line); h.beforeCall != nil {
		h.beforeCall()
	}
	if err := h.answer(w, line, call); err != nil {
		http.Error(w, "error: "+err.Error(), http.StatusInternalServerError)
	}
}

func (h *ostreeHost) answer(out io.Writer, line string, call standInCall) error {
	switch {
	case h.refuse != "" && strings.HasPrefix(line, h.refuse):
		return errors.New("the stand-in was told to refuse this")
	case line == h.killAt:
		return h.applier.Kill()
	case call.Args[0] == "bootc":
		return h.bootc(out, call.Args[1:])
	case call.Args[0] == "rpm-ostree":
		return h.rpmOstree(out, call.Args[1:])
	case line == "restorecon -i -0 -f -":
		h.labelled = strings.Split(strings.TrimSuffix(call.Input, "\x00"), "\x00")
		return nil
	case line == "ostree admin cleanup":
		return nil
	case line == "ostree admin status":
		return h.listDeployments(out)
	case strings.HasPrefix(line, "ostree admin pin "):
		index, _ := strconv.Atoi(call.Args[len(call.Args)-1])
		if h.deployments()[index] == h.staged {
			return errors.New("cannot pin staged deployment")
		}
		h.deployments()[index].pinned = call.Args[3] != "--unpin"
		return nil
	case strings.HasPrefix(line, "ostree admin undeploy "):
		index, _ := strconv.Atoi(call.Args[3])
		switch target := h.deployments()[index]; target {
		case h.booted:
			return errors.New("cannot undeploy the booted deployment")
		case h.staged:
			h.unstage()
			return nil
		default:
			return h.undeploy(target)
		}
	}
	return errors.New("unknown call")
}

func (h *ostreeHost) deployments() []*checkout {
	if h.staged == nil {
		return h.order
	}
	return append([]*checkout{h.staged}, h.order...)
}

// listDeployments gives the real ostree's lines, in the stand-ins' order.
func (h *ostreeHost) listDeployments(out io.Writer) error {
	status, err := h.ostreeOutput("admin", "status", "--sysroot="+h.disk.Dir)
	if h.staged != nil {
		fmt.Fprintf(out, "  os %s.%s (staged)\n", h.staged.checksum, h.staged.serial)
	}
	for _, c := range h.order {
		fmt.Fprint(out, regexp.MustCompile(`.*`+c.checksum+`\..*\n(    .*\n)*`).FindString("  "+status+"\n"))
	}
	return err
}

func (h *ostreeHost) other() *checkout {
	if i := slices.IndexFunc(h.order, func(c *checkout) bool { return c != h.booted }); i >= 0 {
		return h.order[i]
	}
	return nil
}

// toggle is the rollback of both tools.
func (h *ostreeHost) toggle() error {
	if h.other() == nil {
		return errors.New("no rollback available")
	}
	h.unstage()
	slices.Reverse(h.order)
	return nil
}

func (c *checkout) sameOrigin(other *checkout) bool {
	return c.transport == other.transport && c.name == other.name && c.signature == other.signature
}

type object = map[string]any

func (h *ostreeHost) bootc(out io.Writer, args []string) error {
	inForce, version := cmp.Or(h.staged, h.booted), h.releases["bootc"]
	next := &checkout{transport: inForce.transport, name: inForce.name, signature: inForce.signature}
	askForReboot := func(since release) {
		if !version.before(since) {
			h.Root.Write("/run/reboot-required", "")
		}
	}
	switch line := strings.Join(args, " "); {
	case line == "--version":
		fmt.Fprintln(out, "bootc", version)
		return nil
	case line == "status --json", line == "status --format=json --format-version=1" && !version.before("0.1.15"):
		return json.NewEncoder(out).Encode(h.bootcStatus(version))
	case line == "internals cleanup" && !version.before("0.1.15"):
		return nil
	case line == "rollback" && h.other() != nil && h.other().layered:
		return errors.New("rollback is not container image based")
	case line == "rollback" && !version.before("0.1.10"):
		askForReboot("1.9.0")
		return h.toggle()
	case strings.HasPrefix(line, "switch --transport "):
		next = &checkout{transport: args[2], name: args[len(args)-1]}
		switch flags := strings.Join(args[3:len(args)-1], " "); {
		case flags == "--enforce-container-sigpolicy":
			next.signature = "containerPolicy"
		case strings.HasPrefix(flags, "--ostree-remote ") && version.before("1.1.5"):
			next.signature = remoteSignature + args[4]
		case flags != "":
			return fmt.Errorf("unexpected argument '%s' found", args[3])
		}
		if next.sameOrigin(inForce) {
			fmt.Fprintln(out, "Image specification is unchanged.")
			return nil
		}
	case line != "upgrade":
		return errors.New("unknown call")
	case inForce.layered:
		return errors.New("deployment contains local rpm-ostree modifications")
	}
	if err := h.pull(next); err != nil {
		return err
	}
	old, oldErr := bootc.KernelArguments(h.disk.Path(h.booted.dir()))
	now, err := bootc.KernelArguments(h.disk.Path(next.dir()))
	// The older releases cut the entry's arguments at every space, and keep a repeat.
	plain, present := version.before("1.11.0"), slices.Clone(h.booted.kargs)
	if plain {
		present = strings.Fields(kargs.Join(present))
	}
	present = slices.DeleteFunc(present, func(arg string) bool { return slices.Contains(old, arg) && !slices.Contains(now, arg) })
	for _, arg := range now {
		if !slices.Contains(old, arg) && (plain || !slices.Contains(present, arg)) {
			present = append(present, arg)
		}
	}
	next.kargs = kargs.Split(kargs.Join(present))
	askForReboot("1.5.0")
	return errors.Join(oldErr, err)
}

// remoteSignature starts the signature of a checkout that an ostree remote verifies.
const remoteSignature = "remote:"

func (h *ostreeHost) bootcStatus(version release) object {
	reference := func(c *checkout) object {
		ref := object{"image": c.name, "transport": c.transport}
		if remote, ok := strings.CutPrefix(c.signature, remoteSignature); ok {
			ref["signature"] = object{"ostreeRemote": remote}
		} else if c.signature != "" {
			ref["signature"] = c.signature
		}
		return ref
	}
	entry := func(c *checkout) object {
		if c == nil {
			return nil
		}
		place := object{"checksum": c.checksum, "deploySerial": json.Number(c.serial)}
		entry := object{"incompatible": c.layered, "pinned": c.pinned, "image": nil, "cachedUpdate": nil, "store": "ostreeContainer", "ostree": place}
		if !version.before("1.3.0") {
			place["stateroot"] = "os"
		}
		if !version.before("1.12.0") {
			entry["downloadOnly"] = false
		}
		if !c.layered {
			entry["image"] = object{"imageDigest": c.digest, "image": reference(c), "version": nil, "timestamp": nil}
		}
		return entry
	}
	queued := h.order[0] != h.booted
	return object{
		"apiVersion": "org.containers.bootc/v1", "kind": "BootcHost", "metadata": object{"name": "host"},
		"spec":   object{"image": reference(cmp.Or(h.staged, h.booted)), "bootOrder": map[bool]string{false: "default", true: "rollback"}[queued]},
		"status": object{"staged": entry(h.staged), "booted": entry(h.booted), "rollback": entry(h.other()), "rollbackQueued": queued, "type": "bootcHost"},
	}
}

func (c *checkout) forRPMOstree() string {
	scheme := map[string]string{"": "ostree-unverified-image:", "containerPolicy": "ostree-image-signed:"}[c.signature]
	if remote, ok := strings.CutPrefix(c.signature, remoteSignature); ok {
		scheme = "ostree-remote-image:" + remote + ":"
	}
	return scheme + c.transport + ":" + c.name
}

// rpmOstree is the same from the oldest release to the newest, in all that the applier asks of it.
func (h *ostreeHost) rpmOstree(out io.Writer, args []string) error {
	// A change builds on the first deployment, which need not be the booted one.
	first := h.deployments()[0]
	next := &checkout{transport: first.transport, name: first.name, signature: first.signature, kargs: slices.Clone(first.kargs), layered: first.layered}
	switch line := strings.Join(args, " "); {
	case line == "--version":
		fmt.Fprintf(out, "rpm-ostree:\n Version: '%s'\n Features:\n  - rust\n  - container\n", h.releases["rpm-ostree"])
		return nil
	case line == "status --json":
		var list []object
		for _, c := range h.deployments() {
			list = append(list, object{
				"osname": "os", "checksum": c.checksum, "serial": json.Number(c.serial), "booted": c == h.booted, "staged": c == h.staged, "pinned": c.pinned,
				"container-image-reference":        c.forRPMOstree(),
				"container-image-reference-digest": c.digest,
			})
		}
		return json.NewEncoder(out).Encode(object{"deployments": list, "transaction": nil})
	case line == "rollback" && h.staged != nil:
		return errors.New("staged deployment (remove with cleanup -p)")
	case line == "rollback":
		return h.toggle()
	case line == "cleanup -p":
		h.unstage()
		if h.order[0] != h.booted {
			return h.undeploy(h.order[0])
		}
		return nil
	case line == "cleanup -b":
		return nil
	case line == "cleanup -b -r":
		return h.undeploy(h.order[1])
	case line == "kargs":
		fmt.Fprintln(out, kargs.Join(first.kargs))
		return nil
	case args[0] == "kargs" && h.staged != nil:
		return h.staged.editArguments(args[1:])
	case strings.HasPrefix(line, "rebase --experimental "):
		scheme, rest, _ := strings.Cut(strings.Replace(args[2], ":docker://", ":registry:", 1), ":")
		next.signature = map[string]string{"ostree-image-signed": "containerPolicy"}[scheme]
		if remote, after, _ := strings.Cut(rest, ":"); scheme == "ostree-remote-image" {
			next.signature, rest = remoteSignature+remote, after
		}
		if next.transport, next.name, _ = strings.Cut(rest, ":"); next.sameOrigin(first) {
			return errors.New("old and new refs are equal")
		}
	case line == "upgrade":
		next.created = first.created
	case line != "upgrade --allow-downgrade":
		return errors.New("unknown call")
	}
	return h.pull(next)
}

func (c *checkout) editArguments(flags []string) error {
	for _, flag := range flags {
		switch name, arg, _ := strings.Cut(flag, "="); {
		case name == "--append":
			c.kargs = append(c.kargs, arg)
		case name == "--delete" && slices.Contains(c.kargs, arg):
			i := slices.Index(c.kargs, arg)
			c.kargs = slices.Delete(c.kargs, i, i+1)
		default:
			return fmt.Errorf("cannot carry out %s", flag)
		}
	}
	return nil
}

// fromGRUB returns the command line that GRUB makes of an entry's arguments. It
// drops their quotes, and puts its own around the whole of one that has a space.
func fromGRUB(args []string) string {
	var words []string
	for _, arg := range args {
		if arg = strings.ReplaceAll(arg, `"`, ""); strings.Contains(arg, " ") {
			arg = `"` + arg + `"`
		}
		words = append(words, arg)
	}
	return kargs.Join(words)
}
