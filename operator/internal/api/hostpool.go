package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// HostPool names the OS image of a set of nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=`.spec.osImageURL`
// +kubebuilder:printcolumn:name=Updated,type=string,JSONPath=`.status.conditions[?(@.type=="Updated")].status`
// +kubebuilder:printcolumn:name=Updating,type=string,JSONPath=`.status.conditions[?(@.type=="Updating")].status`
// +kubebuilder:printcolumn:name=Degraded,type=string,JSONPath=`.status.conditions[?(@.type=="Degraded")].status`
// +kubebuilder:printcolumn:name=MachineCount,type=integer,JSONPath=`.status.machineCount`
// +kubebuilder:printcolumn:name=UpdatedMachineCount,type=integer,JSONPath=`.status.updatedMachineCount`
// +kubebuilder:printcolumn:name=DegradedMachineCount,type=integer,JSONPath=`.status.degradedMachineCount`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Updating")].message`
type HostPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   HostPoolSpec   `json:"spec"`
	Status HostPoolStatus `json:"status,omitempty"`
}

// HostPoolSpec is what the pool should run.
type HostPoolSpec struct {
	// NodeSelector picks the nodes. An empty one picks all.
	NodeSelector metav1.LabelSelector `json:"nodeSelector"`
	// OSImageURL is any reference that hostlayer-applier takes. A tag is resolved once, when this field changes.
	// +kubebuilder:validation:MaxLength=800
	// +kubebuilder:validation:XValidation:rule=`self.matches('^[A-Za-z0-9\\[]([^[:cntrl:]]*[^[:space:][:cntrl:]])?$')`,message="write an image reference on one line, such as registry.example.com/os/worker:v2"
	OSImageURL string `json:"osImageURL"`
	// MaxUnavailable is how many nodes may be moving, cordoned, NotReady or silent at once: a number,
	// or a percentage of the pool, which is rounded down and is at least 1.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^([1-9][0-9]?|100)%$')`,message="write a number from 1 without quotes, or a percentage from 1% to 100%; to stop a rollout, set paused"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// Paused starts no further download, drain or move.
	Paused bool `json:"paused,omitempty"`
}

// HostPoolStatus is how far the pool has come.
type HostPoolStatus struct {
	// ObservedGeneration is that of the spec which this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// ResolvedFrom is the osImageURL that Target was resolved from.
	ResolvedFrom string `json:"resolvedFrom,omitempty"`
	// Target is the image that all nodes get.
	Target Target `json:"target,omitempty,omitzero"`
	// MachineCount counts the selected nodes.
	// +optional
	MachineCount int32 `json:"machineCount"`
	// UpdatedMachineCount counts those that run the target and have finished their move.
	// +optional
	UpdatedMachineCount int32 `json:"updatedMachineCount"`
	// DegradedMachineCount counts those that have failed, or that are in another pool too.
	// +optional
	DegradedMachineCount int32 `json:"degradedMachineCount"`
	// UnavailableMachineCount counts those that maxUnavailable limits.
	// +optional
	UnavailableMachineCount int32 `json:"unavailableMachineCount"`
	// Conditions are Updated, Updating and Degraded.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Target is an image, named by its digest.
type Target struct {
	// Image is a reference that ends in Digest.
	Image string `json:"image"`
	// Digest is that of the image, or of its index.
	Digest string `json:"digest"`
}

// The conditions of a pool.
const (
	ConditionUpdated  = "Updated"
	ConditionUpdating = "Updating"
	ConditionDegraded = "Degraded"
)

// HostPoolList is a list of pools.
//
// +kubebuilder:object:root=true
type HostPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []HostPool `json:"items"`
}
