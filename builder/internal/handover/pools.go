package handover

import (
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

const worker = "worker"

// warnOfPools reports the pools that the pin will reach unasked, or miss.
func warnOfPools(in *config.Input, problems *problem.List) {
	name := pinName(in.Pool)
	for _, pool := range in.Pools() {
		switch selects := pool.Selects(in.Pool); {
		case pool.Name == in.Pool && !selects:
			problems.Warnf(pool.Place, "the pool %s would not select %s: make its machineConfigSelector match the label %s=%s alone", pool.Name, name, config.RoleLabel, in.Pool)
		case pool.Name != in.Pool && selects && !pool.Pinned:
			problems.Warnf(pool.Place, "the pool %s will inherit %s, and boot the image of %s: build one with --pool %[1]s too, and keep its --machineconfig-out among the input",
				pool.Name, name, in.Pool)
		}
	}
	if in.Pool == worker {
		problems.Notef(problem.Place{}, "every custom pool that selects the role worker will inherit %s, unless it has a pin of its own", name)
	} else if slices.ContainsFunc(in.Configs, func(c config.Config) bool { return c.Role == worker && c.Operator == "" }) {
		problems.Notef(problem.Place{}, "the image of %s holds configs of the role worker, which must leave the cluster too: cut over both pools together", in.Pool)
	}
}
