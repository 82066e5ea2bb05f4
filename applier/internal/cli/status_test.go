package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
)

func TestAnImageNameStaysALabel(t *testing.T) {
	got := metricsText(&backend.Status{State: backend.Done, Booted: &backend.Deployment{Image: "oci:/a\"} 1\nb\\\xff", Digest: "d"}}, time.Unix(7, 0))
	for _, want := range []string{`hostlayer_deployment_info{role="booted",image="oci:/a\"} 1\nb\\?",digest="d"} 1`, "hostlayer_status_timestamp_seconds 7"} {
		if !strings.Contains(got, "\n"+want+"\n") {
			t.Errorf("%s is not in\n%s", want, got)
		}
	}
}
