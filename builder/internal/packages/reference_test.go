package packages

import (
	"maps"
	"slices"
	"testing"

	"github.com/hostlayer/hostlayer/internal/manual/reference"
)

func TestReferenceOfPackages(t *testing.T) {
	page := reference.New(t, "Names of packages, and the packages file")
	page.Printf("## Names")
	page.Printf("What [`extensions` and `kernelType`](packages.md) install, here on arm64. Any other name is an error. Weak dependencies are left out.")
	redHat, debian := dnf("arm64"), apt("arm64", baseTree())
	// That name depends on the base's kernel.
	debian.extensions[kernelDevel] = []string{"linux-headers-VERSION"}
	rows := [][]string{{"Name", "dnf (the MCO's table)", "apt (Debian)"}}
	for _, name := range slices.Sorted(maps.Keys(redHat.extensions)) {
		rows = append(rows, []string{"Extension " + reference.Code(name), reference.Code(redHat.extensions[name]...), reference.Code(debian.extensions[name]...)})
	}
	for _, name := range slices.Sorted(maps.Keys(redHat.kernels)) {
		rows = append(rows, []string{"Kernel " + reference.Code(name), reference.Code(redHat.kernels[name]...), reference.Code(debian.kernels[name]...)})
	}
	page.Table(rows)
	page.Printf("## The packages file")
	page.Printf("`--packages` names a %s object in YAML.", page.Link("builder/internal/packages.Settings"))
	page.Types()
	page.Check("reference-packages.md")
}
