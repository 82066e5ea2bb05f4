package packages

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const fipsArgument = "fips=1"

// FIPSArguments returns the kernel arguments of s, with the one that `fips` asks for.
func FIPSArguments(s *spec.Spec, problems *problem.List) []spec.Value {
	var last spec.Value
	for _, argument := range s.KernelArguments {
		if strings.HasPrefix(argument.Text, "fips=") {
			last = argument
		}
	}
	if s.FIPS == nil || last.Text == fipsArgument {
		return s.KernelArguments
	}
	if last.Text != "" {
		problems.Warnf(last.Place, "%s has no effect, since %s sets fips: remove one of the two", last.Text, s.FIPS.Config)
	}
	return append(slices.Clip(s.KernelArguments), spec.Value{Text: fipsArgument, Place: *s.FIPS})
}

// CheckFIPS refuses an image that shows that it has no FIPS mode, and warns of
// one that shows neither. It fails only where the image cannot be read.
func CheckFIPS(image tree.Memory, at problem.Place, problems *problem.List) error {
	const fix = "use a base that is built for FIPS mode, or remove fips"
	config, err := kernelConfig(image)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && !bytes.Contains(config, []byte("\nCONFIG_CRYPTO_FIPS=y")):
		problems.Errorf(at, "the image's kernel has no FIPS mode, as it is built without CONFIG_CRYPTO_FIPS: %s", fix)
	case lacksFIPSProvider(image):
		problems.Errorf(at, "the image's OpenSSL has no FIPS provider (ossl-modules/fips.so), so only its kernel would be in FIPS mode: %s", fix)
	case err != nil:
		problems.Warnf(at, "%s is set, but the image has no kernel config that shows a FIPS mode: "+
			"check that /proc/sys/crypto/fips_enabled is 1 on a host, or %s", fipsArgument, fix)
	}
	return nil
}

func kernelConfig(image tree.Memory) ([]byte, error) {
	found, ok := kernel.In(image)
	if !ok {
		return nil, fs.ErrNotExist
	}
	config, err := tree.Read(image, path.Join(modulesDir, found.Version, "config"))
	if errors.Is(err, fs.ErrNotExist) {
		config, err = tree.Read(image, "/boot/config-"+found.Version)
	}
	return append([]byte("\n"), config...), err
}

// lacksFIPSProvider knows OpenSSL 3. Earlier ones have their FIPS mode inside the library.
func lacksFIPSProvider(image tree.Memory) (lacks bool) {
	dirs := []string{"/usr/lib64", "/usr/lib"}
	for _, name := range image.Names("/usr/lib") {
		if strings.Contains(name, "-linux-") {
			dirs = append(dirs, "/usr/lib/"+name)
		}
	}
	for _, dir := range dirs {
		if exists(image, dir+"/ossl-modules/fips.so") {
			return false
		}
		lacks = lacks || exists(image, dir+"/libcrypto.so.3")
	}
	return lacks
}

func exists(image tree.Memory, name string) bool {
	_, _, ok := tree.Find(image, name)
	return ok
}
