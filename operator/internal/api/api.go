// Package api has the two kinds of hostlayer.io/v1alpha1. `make generate` writes
// their CRDs and their DeepCopy methods from this package.
//
// +groupName=hostlayer.io
// +versionName=v1alpha1
// +kubebuilder:object:generate=true
package api

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "hostlayer.io", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &HostPool{}, &HostPoolList{}, &HostNode{}, &HostNodeList{})
	metav1.AddToGroupVersion(scheme, version)
}

// Shorten makes a text one line that fits a message field, and the note of an Event.
func Shorten(text string) string {
	const most = 1000
	text = strings.ReplaceAll(strings.TrimSpace(text), "\n", "; ")
	if len(text) > most {
		text = text[:most] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
