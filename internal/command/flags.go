package command

import (
	"fmt"
	"strconv"
	"strings"

	units "github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
)

// AddRegistryFlags adds the flags with which both programs reach images.
func AddRegistryFlags(flags *pflag.FlagSet, o *registry.Options) {
	flags.VarPF(negated{&o.Insecure}, "tls-verify", "", "require https and a trusted certificate of registries").NoOptDefVal = "true"
	flags.StringVar(&o.AuthFile, "authfile", "", "read registry logins from `FILE` (default $REGISTRY_AUTH_FILE, then the usual places)")
	flags.StringVar(&o.CertDir, "cert-dir", "", "read CAs (*.crt) and client certificates (*.cert, *.key) from `DIR`")
	flags.StringVar(&o.Policy, "policy", "", "read the signature policy from `FILE` (default /etc/containers/policy.json)")
}

// negated is a boolean flag that stores its opposite, so that the zero value is the safe one.
type negated struct{ off *bool }

func (n negated) String() string { return strconv.FormatBool(!*n.off) }
func (negated) Type() string     { return "bool" }

func (n negated) Set(text string) error {
	on, err := strconv.ParseBool(text)
	if err == nil {
		*n.off = !on
	}
	return err
}

// Size is a command-line flag such as 500M or 2GiB. Its units are powers of two.
type Size struct {
	// Bytes is nil until the flag is given.
	Bytes *int64
}

// maxSize leaves room to add a need without overflow.
const maxSize = 1 << 62

// Set parses the flag's value.
func (s *Size) Set(text string) error {
	bytes, err := units.RAMInBytes(text)
	if err != nil || bytes < 0 || bytes > maxSize {
		return fmt.Errorf("%q is not a size: write it like 500M or 2GiB", text)
	}
	s.Bytes = &bytes
	return nil
}

func (s *Size) String() string {
	if s.Bytes == nil {
		return ""
	}
	return space.Format(*s.Bytes)
}

// Type names the value in help texts.
func (*Size) Type() string { return "SIZE" }

// refuseRepeats refuses a command line on which a flag of one value has two, of
// which pflag would keep the last. A flag that collects values has a type whose name
// ends in Array or Slice. The message repeats no value, since one may be a secret.
func refuseRepeats(flags *pflag.FlagSet, line []string) error {
	again := pflag.NewFlagSet("", pflag.ContinueOnError)
	again.AddFlagSet(flags)
	given := map[string]string{}
	return again.ParseAll(line, func(flag *pflag.Flag, value string) error {
		first, repeated := given[flag.Name]
		given[flag.Name] = value
		if kind := flag.Value.Type(); !repeated || first == value || strings.HasSuffix(kind, "Array") || strings.HasSuffix(kind, "Slice") {
			return nil
		}
		return fmt.Errorf("--%s is given twice, with different values: it takes only one", flag.Name)
	})
}
