package command_test

import (
	"runtime"
	"runtime/metrics"
	"testing"

	"github.com/hostlayer/hostlayer/internal/command"
)

func TestTheCollectorReturnsToItsPace(t *testing.T) {
	percent := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	t.Setenv("GOGC", "")
	runtime.GC()
	usual := percent()
	if command.DelayFirstCollection(64); percent() != 1600 {
		t.Fatalf("GOGC is %d before the first collection", percent())
	}
	for percent() != usual {
		runtime.GC()
	}
}
