package pivot

import (
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

func TestDeploymentOf(t *testing.T) {
	for program, want := range map[string]int{
		"/hostlayer/deployments/12/init": 12,
		"//hostlayer/deployments/3/init": 3,
		"/hostlayer/deployments/0/init":  0,
		"/hostlayer/deployments/x/init":  0,
		"/elsewhere/12/init":             0,
		"/sbin/init":                     0,
		"":                               0,
	} {
		if got, err := deploymentOf(sysroot.Offline("/"), program); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d (%v), want %d", program, got, err, want)
		}
	}
}
