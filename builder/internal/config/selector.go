package config

import (
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// selector is a Kubernetes label selector.
type selector struct {
	MatchLabels      map[string]string `json:"matchLabels"`
	MatchExpressions []requirement     `json:"matchExpressions"`
}

type requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values"`
}

// selectorOf returns the selector of the MachineConfigPool with that name, if the input has it.
func (o *objects) selectorOf(name string) (s selector, found bool) {
	var first document.Cursor
	for _, pool := range o.pools {
		if pool.Get("metadata", "name").Value() != name {
			continue
		}
		if found {
			pool.Errorf("the MachineConfigPool %q is also at %s:%d; keep one", name, first.Place.File, first.Place.Line)
			continue
		}
		first, found = pool, true
		at := pool.At("spec", "machineConfigSelector")
		document.Bind(&s, at, checkRequirement)
		if s.empty() {
			at.Errorf("the pool %q has no selector, and so selects nothing; add matchLabels or matchExpressions", name)
		}
	}
	return s, found
}

func checkRequirement(value any, at document.Cursor) {
	r, ok := value.(*requirement)
	if !ok {
		return
	}
	switch r.Operator {
	case "In", "NotIn":
		if len(r.Values) == 0 {
			at.At("values").Errorf("the operator %s needs values; add them", r.Operator)
		}
	case "Exists", "DoesNotExist":
		if len(r.Values) > 0 {
			at.At("values").Errorf("the operator %s takes no values; remove them", r.Operator)
		}
	default:
		at.At("operator").Errorf("%q is not an operator; write In, NotIn, Exists or DoesNotExist", r.Operator)
	}
	if r.Key == "" {
		at.At("key").Errorf("the key is missing; name the label")
	}
}

func (s selector) empty() bool { return len(s.MatchLabels)+len(s.MatchExpressions) == 0 }

func (s selector) matches(labels map[string]string) bool {
	for key, want := range s.MatchLabels {
		if got, has := labels[key]; !has || got != want {
			return false
		}
	}
	for _, r := range s.MatchExpressions {
		value, holds := labels[r.Key]
		if r.Operator == "In" || r.Operator == "NotIn" {
			holds = holds && slices.Contains(r.Values, value)
		}
		if negated := r.Operator == "NotIn" || r.Operator == "DoesNotExist"; holds == negated {
			return false
		}
	}
	return !s.empty()
}
