package registry

import (
	"slices"
	"testing"
)

func TestWhereSkopeoFindsNoSignatures(t *testing.T) {
	on, off := signatureScope{Attachments: new(true)}, signatureScope{Attachments: new(false)}
	for _, c := range []struct {
		settings Attachments
		miss     bool
	}{
		{nil, true},
		{Attachments{"": on}, false},
		{Attachments{"r.example": on}, false},
		{Attachments{"*.example": on}, false},
		{Attachments{"r.example/os": on, "": off}, false},
		{Attachments{"r.example/os/worker": on}, false},
		{Attachments{"r.example/os": {Lookaside: "file:///s"}}, false},
		{Attachments{"r.example/os": {}, "r.example": on}, false},
		{Attachments{"r.example/os": off, "": on}, true},
		{Attachments{"r.example/o": on, "r.example/os2": on, "other.example": on}, true},
	} {
		if got := c.settings.Miss("r.example/os"); got != c.miss {
			t.Errorf("%+v: %v", c.settings, got)
		}
	}
	policy := `{"default": [{"type": "reject"}], "transports": {"dir": {"": [{"type": "sigstoreSigned"}]},
		"docker": {"a.example": [{"type": "signedBy"}], "b.example/os": [{"type": "sigstoreSigned"}]}}}`
	if got := SigstoreScopes([]byte(policy)); !slices.Equal(got, []string{"b.example/os"}) {
		t.Errorf("the scopes are %q", got)
	}
}
