package command_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

func TestAdviceStandsBesideItsError(t *testing.T) {
	errBusy := errors.New("busy")
	own := command.Advice{
		command.On(errBusy, "%s: give --wait"),
		command.OnType(func(err *fs.PathError, text string) string { return text + ": create " + err.Path }),
	}
	denied := errdefs.Errorf(errdefs.Refused, "open a: %w; nothing changed", errdefs.Mark(registry.ErrUnauthorized, errors.New("100% denied")))
	const login = "open a: 100% denied: log in to the registry, or give --authfile; nothing changed"
	for want, err := range map[string]error{
		login:                                    denied,
		"plain":                                  errors.New("plain"),
		"busy: give --wait\nbusy: give --wait":   errors.Join(errBusy, errBusy),
		"x: stat f: busy: give --wait: create f": fmt.Errorf("x: %w", &fs.PathError{Op: "stat", Path: "f", Err: errBusy}),
	} {
		got := command.Advise(own.Apply(err))
		if got.Error() != want || !errors.Is(got, err) || errdefs.KindOf(got) != errdefs.KindOf(err) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	var out strings.Builder
	if own.Log(&out).Warnf("%v", denied); out.String() != "warning: "+login+"\n" {
		t.Errorf("logged %q", &out)
	}
}
