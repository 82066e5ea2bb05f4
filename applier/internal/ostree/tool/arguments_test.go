package tool

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestWhatBootcMakesOfKernelArguments(t *testing.T) {
	const pages = "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=512"
	for _, c := range []struct {
		version                 version
		inForce, booted, staged string
		refused, warned         string
	}{
		{inForce: "a=1 b=1", booted: "a=1 b=1", staged: "a=2 b=1"},
		{inForce: pages, booted: pages, staged: "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=64"},
		{inForce: pages, booted: pages, staged: "hugepagesz=32M hugepages=1 " + pages},
		{inForce: pages, booted: pages, staged: "hugepagesz=1G hugepages=8 hugepagesz=2M hugepages=512", refused: "no hugepages first"},
		{inForce: "console=a console=b", booted: "console=a console=b", staged: "console=b console=a", refused: `"console=a console=b" where`},
		{inForce: "console=b console=a", booted: "console=a console=b", staged: "console=a console=b x", warned: "no console first"},
		{inForce: "console=b", booted: "console=a console=b", staged: "console=a console=b"},
		{staged: "nosmt nosmt"},
		{staged: "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4", warned: "keeps only the first"},
		{version: "1.10.0", staged: "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4"},
		{inForce: `a="b c"`, booted: `a="b c"`},
		{version: "1.10.0", inForce: `"a=b c"`, booted: `a="b c"`, warned: "cannot remove"},
		{version: "1.10.0", inForce: `a="b c"`, booted: `a="b c"`, warned: "cannot remove"},
	} {
		var log strings.Builder
		run := Runner{Top: t.TempDir(), Log: notice.New(&log)}
		testkit.Must(t, errors.Join(os.Mkdir(run.Top+"/proc", 0o755), os.WriteFile(run.Top+"/proc/cmdline", []byte("root=x "+c.inForce), 0o644)))
		err := bootc{run, c.version}.SetArguments(t.Context(), kargs.Split(c.booted), kargs.Split(c.staged))
		if (err != nil) != (c.refused != "") || err != nil && (!errors.Is(err, ErrArgumentOrder) || !strings.Contains(err.Error(), c.refused)) {
			t.Errorf("%+v: %v", c, err)
		}
		if (log.Len() > 0) != (c.warned != "") || !strings.Contains(log.String(), c.warned) {
			t.Errorf("%+v: the log is %q", c, log.String())
		}
	}
}
