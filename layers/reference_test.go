package layers_test

import (
	"testing"

	"github.com/hostlayer/hostlayer/internal/manual/reference"
	"github.com/hostlayer/hostlayer/layers"
)

func TestReferenceOfTheImageFormat(t *testing.T) {
	page := reference.New(t, "Image format")
	page.PackageDoc("layers")
	page.Printf("## Layers")
	page.Constants("layers", "Role", "Role, lowest first")
	page.Printf("## Annotations")
	page.Constants("layers", "Annotation", "Key")
	page.Printf("## Records")
	page.Table([][]string{
		{"Place", "Holds"},
		{reference.Code(layers.SummaryPath), page.Link("layers.Summary")},
		{reference.Code(layers.RecordPath("CONFIG")), page.Link("layers.Record")},
		{"The annotation " + reference.Code(layers.AnnotationNeeds), page.Link("layers.Needs")},
	})
	page.Types()
	page.Check("reference-image.md")
}
