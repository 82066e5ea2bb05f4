package problem

import "slices"

// Check is the stable name of a kind of problem. Pipelines silence warnings by
// it, so a name is never changed or taken away.
type Check string

// Info is a row of the table from which docs/checks.md is written.
type Info struct {
	Name     Check
	Severity Severity
	// Finds completes "It reports ...".
	Finds string
}

var table []Info

func define(name Check, severity Severity, finds string) Check {
	table = append(table, Info{name, severity, finds})
	return name
}

// Checks returns every check, in the order of the docs.
func Checks() []Info { return slices.Clone(table) }

func (c Check) info() (Info, bool) {
	i := slices.IndexFunc(table, func(info Info) bool { return info.Name == c })
	if i < 0 {
		return Info{}, false
	}
	return table[i], true
}

// The checks.
var (
	General = define("config", Warning, "Any problem that has no name of its own, such as one of YAML or of an Ignition field. Many are errors")
	Secret  = define("secret", Warning, "A private key, password, password hash or token, which anyone who can pull the image can read")
)
