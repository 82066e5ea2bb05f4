package image

import (
	"encoding/json"
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

func addLabels(base, added map[string]string) (labels map[string]string, annotation string) {
	labels = maps.Clone(added)
	former := map[string]*string{}
	for key := range added {
		former[key] = nil
	}
	for key, value := range base {
		if _, replaced := added[key]; replaced {
			former[key] = &value
		} else {
			labels[key] = value
		}
	}
	text, _ := json.Marshal(former) // strings always marshal
	return labels, string(text)
}

func restoreLabels(labels map[string]string, annotation string) map[string]string {
	var former map[string]*string
	if json.Unmarshal([]byte(annotation), &former) != nil {
		return labels
	}
	restored := map[string]string{}
	maps.Copy(restored, labels)
	for key, value := range former {
		if delete(restored, key); value != nil {
			restored[key] = *value
		}
	}
	return restored
}

// ParseLabels reads labels of the form KEY=VALUE.
func ParseLabels(texts []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, text := range texts {
		key, value, found := strings.Cut(text, "=")
		first, repeated := labels[key]
		switch {
		case !found || key == "" || !utf8.ValidString(text) || strings.ContainsFunc(key, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }):
			return nil, errdefs.Errorf(errdefs.BadInput, "%q is not a label: write KEY=VALUE in UTF-8, with no space in the key", text)
		case repeated && first != value:
			return nil, errdefs.Errorf(errdefs.BadInput, "the label %s has the values %q and %q: give one", key, first, value)
		case key == "containers.bootc" || strings.HasPrefix(key, "ostree."):
			return nil, errdefs.Errorf(errdefs.BadInput, "the label %s tells hosts how the base boots: set it in the base", key)
		}
		labels[key] = value
	}
	return labels, nil
}
