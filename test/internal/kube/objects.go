package kube

import (
	"fmt"
	"net/http"
)

// The paths of the collections.
const (
	Nodes     = "/api/v1/nodes"
	HostPools = "/apis/hostlayer.io/v1alpha1/hostpools"
	HostNodes = "/apis/hostlayer.io/v1alpha1/hostnodes"
)

// Meta is the metadata of any object.
type Meta struct {
	Name       string
	Generation int64
}

// Node is what the tests read of one.
type Node struct {
	Metadata Meta
	Spec     struct{ Unschedulable bool }
}

// HostNode is what the tests read of one.
type HostNode struct {
	Metadata Meta
	Spec     struct {
		Step      string
		Target    struct{ Digest string }
		Disrupted bool
	}
	Status struct {
		ObservedGeneration                    int64
		Phase, State, Reason, Message, Digest string
	}
}

// HostPool is what the tests read of one.
type HostPool struct {
	Metadata Meta
	Status   struct {
		ObservedGeneration                                      int64
		MachineCount, UpdatedMachineCount, DegradedMachineCount int
		Conditions                                              []Condition
	}
}

// Condition is one of a pool's.
type Condition struct{ Type, Status, Reason, Message string }

// Condition returns the condition of that type, or an empty one unless the status is about the present spec.
func (p HostPool) Condition(kind string) Condition {
	for _, c := range p.Status.Conditions {
		if c.Type == kind && p.Status.ObservedGeneration == p.Metadata.Generation {
			return c
		}
	}
	return Condition{}
}

// AddNode registers a Ready node with the label pool, as its kubelet would.
func (c *Cluster) AddNode(name, pool string) error {
	return c.Do(http.MethodPost, Nodes, fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"pool": %q}}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}`, name, pool), nil)
}

// AddPool makes a HostPool of the nodes with that label. maxUnavailable is JSON.
func (c *Cluster) AddPool(name, image, maxUnavailable string) error {
	return c.Do(http.MethodPost, HostPools, fmt.Sprintf(`{"apiVersion": "hostlayer.io/v1alpha1", "kind": "HostPool", "metadata": {"name": %q},
		"spec": {"nodeSelector": {"matchLabels": {"pool": %[1]q}}, "osImageURL": %q, "maxUnavailable": %s}}`, name, image, maxUnavailable), nil)
}
