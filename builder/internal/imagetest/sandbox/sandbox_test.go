package sandbox

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/containers/storage/pkg/reexec"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

var isOpen = define("is-open", func(_ process, fd int, report func(bool)) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	report(err == nil)
	return nil
})

func TestMain(m *testing.M) {
	if !reexec.Init() {
		m.Run()
	}
}

func TestTheFirstProcessHasNoDescriptorOfTheCaller(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	testkit.Must(t, err)
	defer dir.Close() //nolint:errcheck // only read
	// Like one from a shell, this copy stays open on exec.
	fd, err := unix.FcntlInt(dir.Fd(), unix.F_DUPFD, 100)
	testkit.Must(t, err)
	defer unix.Close(fd) //nolint:errcheck // only read
	var got []bool
	err = isOpen.run(t.Context(), dir, nil, fd, func(open bool) { got = append(got, open) })
	if errors.Is(err, ErrNoNamespace) {
		testkit.Lack(t, "a user namespace")
	}
	if err != nil || !slices.Equal(got, []bool{false}) {
		t.Errorf("open: %v, with %v", got, err)
	}
}
