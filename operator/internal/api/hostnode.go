package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// HostNode is the host of the Node with the same name. The controller writes its spec, and the node's agent its status.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Pool,type=string,JSONPath=`.spec.pool`
// +kubebuilder:printcolumn:name=Step,type=string,JSONPath=`.spec.step`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.reason`
// +kubebuilder:printcolumn:name=Digest,type=string,JSONPath=`.status.digest`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.message`
type HostNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   HostNodeSpec   `json:"spec"`
	Status HostNodeStatus `json:"status,omitempty"`
}

// HostNodeSpec is the controller's order to one agent.
type HostNodeSpec struct {
	// Pool names the pools that select the node, with commas.
	Pool string `json:"pool,omitempty"`
	// Target is absent unless the node is in exactly one pool.
	Target Target `json:"target,omitempty,omitzero"`
	// Step is what the agent may do about the target.
	Step Step `json:"step"`
	// Since is when this order was given.
	Since metav1.Time `json:"since,omitempty,omitzero"`
	// Disrupted is true from the start of a move until the node is back in service.
	Disrupted bool `json:"disrupted,omitempty"`
	// Reached is the digest to which a rollout last moved the node.
	Reached string `json:"reached,omitempty"`
}

// Step is what an agent may do.
//
// +kubebuilder:validation:Enum=Watch;Prepare;Drain;Switch;Restart
type Step string

// The steps. A node goes from Prepare to Switch, or to Drain and Restart, and then back to Watch.
const (
	// Watch only reports.
	Watch Step = "Watch"
	// Prepare checks and downloads the target. On a host that runs it, it calls off any other image.
	Prepare Step = "Prepare"
	// Drain is the controller's work, which begins once the agent has answered.
	Drain Step = "Drain"
	// Switch moves the host if that needs neither a restart nor a drain.
	Switch Step = "Switch"
	// Restart moves the drained host in whichever way it takes.
	Restart Step = "Restart"
)

// Moves reports whether the step lets the agent change the running system.
func (s Step) Moves() bool { return s == Switch || s == Restart }

// HostNodeStatus is an agent's report.
type HostNodeStatus struct {
	// ObservedGeneration is that of the order which this report answers.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Phase is where the host stands in regard to the target.
	Phase Phase `json:"phase,omitempty"`
	// State is that of `hostlayer-applier status`.
	// +kubebuilder:validation:Enum=Done;Working;Degraded
	State string `json:"state,omitempty"`
	// Reason is a fixed word for why the host is not Done, or why a step has failed.
	// +kubebuilder:validation:Pattern=`^[A-Za-z]{1,40}$`
	Reason string `json:"reason,omitempty"`
	// Message has the applier's own words.
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`
	// Digest is that of the booted image.
	// +kubebuilder:validation:MaxLength=200
	Digest string `json:"digest,omitempty"`
	// Index is the digest of a target whose image for this host's architecture has turned out to be the booted one.
	// +kubebuilder:validation:MaxLength=200
	Index string `json:"index,omitempty"`
	// Retrying is true while a move that has failed is tried again.
	Retrying bool `json:"retrying,omitempty"`
	// Live is true if the prepared move needs no drain.
	Live bool `json:"live,omitempty"`
	// Tries counts the moves that this order has begun, so that no host reboots in a loop.
	Tries int32 `json:"tries,omitempty"`
}

// StateDegraded is the one state of a host that the operator acts on.
const StateDegraded = "Degraded"

// Phase is where a host stands.
//
// +kubebuilder:validation:Enum=Idle;Outdated;Preparing;Prepared;Moving;Updated;Failed
type Phase string

// The phases.
const (
	// Idle has no target.
	Idle Phase = "Idle"
	// Outdated runs another image, or has one to call off.
	Outdated  Phase = "Outdated"
	Preparing Phase = "Preparing"
	Prepared  Phase = "Prepared"
	// Moving lasts until the health check has its verdict.
	Moving  Phase = "Moving"
	Updated Phase = "Updated"
	// Failed lasts as long as its cause.
	Failed Phase = "Failed"
)

// HostNodeList is a list of hosts.
//
// +kubebuilder:object:root=true
type HostNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []HostNode `json:"items"`
}
