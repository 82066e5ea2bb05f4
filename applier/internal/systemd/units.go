package systemd

import (
	"context"
	"strings"

	sd "github.com/coreos/go-systemd/v22/dbus"
)

// Unit is the state of a loaded unit, in the words of `systemctl list-units`.
type Unit struct {
	Name, Load, Active, Sub string
	// Queued is true while the unit has a job, running or waiting.
	Queued bool
}

// Restarting reports whether a service has ended and is about to be started again.
func (u Unit) Restarting() bool { return strings.Contains(u.Sub, "auto-restart") }

// Units returns the loaded units by name.
func (m *Manager) Units(ctx context.Context) (map[string]Unit, error) {
	units := map[string]Unit{}
	return units, m.ask(ctx, "list its units", func(ctx context.Context) error {
		list, err := m.conn.ListUnitsContext(ctx)
		for _, u := range list {
			units[u.Name] = stateOf(u)
		}
		return err
	})
}

// Unit returns the state of one unit, which systemd loads if it must.
func (m *Manager) Unit(ctx context.Context, name string) (unit Unit, err error) {
	err = m.ask(ctx, "describe "+name, func(ctx context.Context) error {
		list, err := m.conn.ListUnitsByNamesContext(ctx, []string{name})
		unit = Unit{Name: name, Load: "not-found", Active: "inactive"}
		for _, u := range list {
			unit = stateOf(u)
		}
		return err
	})
	return unit, err
}

func stateOf(u sd.UnitStatus) Unit {
	return Unit{Name: u.Name, Load: u.LoadState, Active: u.ActiveState, Sub: u.SubState, Queued: u.JobId != 0}
}

// Relation is a kind of dependency between units.
type Relation string

// The relations, as systemd names its properties.
const (
	After    Relation = "After"
	Requires Relation = "Requires"
	WantedBy Relation = "WantedBy"
)

// Related returns the units to which a unit has that relation, implicit ones included.
func (m *Manager) Related(ctx context.Context, unit string, relation Relation) ([]string, error) {
	var names []string
	err := m.ask(ctx, "describe "+unit, func(ctx context.Context) error {
		property, err := m.conn.GetUnitPropertyContext(ctx, unit, string(relation))
		if err != nil {
			return err
		}
		return property.Value.Store(&names)
	})
	return names, err
}

// Service is how a service has fared.
type Service struct {
	// Result is "success", or how the last run failed, such as "exit-code".
	Result string
	// Restarts counts the automatic ones.
	Restarts uint32
}

// Service returns how a service has fared.
func (m *Manager) Service(ctx context.Context, unit string) (Service, error) {
	var service Service
	err := m.ask(ctx, "describe "+unit, func(ctx context.Context) error {
		result, err := m.conn.GetServicePropertyContext(ctx, unit, "Result")
		if err != nil {
			return err
		}
		if err := result.Value.Store(&service.Result); err != nil {
			return err
		}
		restarts, err := m.conn.GetServicePropertyContext(ctx, unit, "NRestarts")
		if err != nil {
			return err
		}
		return restarts.Value.Store(&service.Restarts)
	})
	return service, err
}
