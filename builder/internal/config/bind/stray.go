package bind

import (
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
)

// homes says where each key belongs whose loss would lose or garble content.
var homes = map[string]string{
	"spec":              "at the top of the MachineConfig",
	"labels":            "under metadata",
	"config":            "under spec",
	"kernelArguments":   "under spec",
	"kernelType":        "under spec",
	"extensions":        "under spec",
	"fips":              "under spec",
	"osImageURL":        "under spec",
	"ignition":          "under spec.config",
	"storage":           "under spec.config, level with ignition",
	"systemd":           "under spec.config, level with ignition",
	"passwd":            "under spec.config, level with ignition",
	"files":             "under spec.config.storage",
	"directories":       "under spec.config.storage",
	"links":             "under spec.config.storage",
	"disks":             "under spec.config.storage",
	"filesystems":       "under spec.config.storage",
	"raid":              "under spec.config.storage",
	"luks":              "under spec.config.storage",
	"units":             "under spec.config.systemd",
	"users":             "under spec.config.passwd",
	"groups":            "under spec.config.passwd, or in a user",
	"merge":             "under spec.config.ignition.config",
	"replace":           "under spec.config.ignition.config",
	"shouldExist":       "under spec.config.kernelArguments, or in a user or group",
	"shouldNotExist":    "under spec.config.kernelArguments",
	"contents":          "in a file, unit or drop-in, level with its path or name",
	"append":            "in a file, level with its path",
	"mode":              "in a file or directory, level with its path",
	"user":              "in a file, directory or link, level with its path",
	"group":             "in a file, directory or link, level with its path",
	"target":            "in a link, level with its path",
	"source":            "under a file's contents",
	"compression":       "under a file's contents",
	"verification":      "under a file's contents",
	"hash":              "under a file's contents.verification",
	"dropins":           "in a unit, level with its name",
	"enabled":           "in a unit, level with its name",
	"mask":              "in a unit, level with its name",
	"sshAuthorizedKeys": "in a user, level with its name",
	"passwordHash":      "in a user or group, level with its name",
}

// harmlessTypos are the keys of homes that have a usable default, so that a
// misspelling draws only a warning.
var harmlessTypos = map[string]bool{"mode": true, "user": true, "group": true, "labels": true, "verification": true}

// butaneKeys hold content in Butane, and mean nothing to Ignition.
var butaneKeys = map[string]bool{
	"inline": true, "local": true, "contents_local": true, "trees": true,
	"ssh_authorized_keys_local": true, "boot_device": true, "with_mount_unit": true,
}

// stray reports a key that its map does not have.
func stray(at document.Cursor, parent *document.Node, known []string) {
	meant := closest(at.Key, known)
	hint := "remove it, or use one of " + strings.Join(known, ", ")
	if meant != "" {
		hint = "did you mean \"" + meant + "\"?"
	}
	insteadOfSource := meant == "" && slices.Contains(known, "source") && parent.Get("source").Empty()
	switch {
	case strings.ContainsRune(at.Key, '\u00a0'):
		at.Errorf("the key has a no-break space, which YAML does not take for indentation; type plain spaces instead")
	case at.Empty() && at.Key != "inline":
		at.Warnf("unknown key, with no value; %s", hint)
	case butaneKeys[at.Key]:
		at.Errorf("%q is Butane's, and its content would be lost; run butane on the file, or write Ignition's form, such as source: data:;base64,...", at.Key)
	case homes[at.Key] != "":
		at.Errorf("%q is at the wrong depth, and would be lost; it belongs %s", at.Key, homes[at.Key])
	case homes[meant] != "" && !harmlessTypos[meant], insteadOfSource, at.Find(holdsContent) != nil:
		at.Errorf("unknown key, whose content would be lost; %s", hint)
	default:
		at.Warnf("unknown key, ignored; %s", hint)
	}
}

func holdsContent(n *document.Node) bool {
	return homes[n.Key] != "" && !harmlessTypos[n.Key] && !n.Empty() || strings.HasPrefix(n.Text, "data:")
}

// closest returns the known word that word is most likely a slip for, or "".
func closest(word string, known []string) string {
	word = strings.ToLower(strings.NewReplacer("_", "", "-", "").Replace(word))
	best, least := "", min(1+len(word)/4, 3)+1
	for _, candidate := range known {
		if len(word) > len(candidate)+least {
			continue
		}
		if d := distance(word, strings.ToLower(candidate)); d < least && 2*d < len(candidate) {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps between two words.
func distance(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-2][j-2], cost[i-1][j], cost[i][j-1])
			default:
				cost[i][j] = 1 + min(cost[i-1][j-1], cost[i-1][j], cost[i][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}
