package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/imagetest"
	"github.com/hostlayer/hostlayer/builder/internal/imagetest/sandbox"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

var testAdvice = command.Advice{
	command.On(sandbox.ErrNoNamespace, `%s
The tests need namespaces, and Linux 5.12 or later.
  In a container: start it with --privileged, or with --security-opt seccomp=unconfined, apparmor=unconfined and systempaths=unconfined
  On Ubuntu: use sudo, or set the sysctl kernel.apparmor_restrict_unprivileged_userns=0
  Elsewhere: set the sysctl user.max_user_namespaces above 0`),
	command.On(imagetest.ErrNeedsRoot, "%s: run --boot with sudo"),
}

type testFlags struct {
	registry        registry.Options
	run, skip       []string
	junit, cacheDir string
	timeout         time.Duration
	asJSON, boot    bool
	from            string
	memory          command.Size
}

func testCommand() *cobra.Command {
	var f testFlags
	cmd := &cobra.Command{
		Use:   "test REF",
		Short: "Run an image's own validators, or boot it",
		Long: `Test runs the image's own validators, such as systemd-analyze verify and sshd -t,
on the paths that configs set, and then each --run script. They run in a throw-away
copy of the image, with no network and nothing of this machine. That needs user
namespaces, and no root.

With --boot it installs the image on a scratch disk and boots that in QEMU. The
host's own health check must pass, and then the scripts, which run on that host.
With --from it boots that image first, and updates it. A boot needs root.

A script passes by exiting with 0. It is a static program or has an interpreter in
the image, by default /bin/sh; Windows line ends and encodings are converted.

The base is unpacked once, into roots/ in the cache folder. That keeps the last two
bases and a day's config layers, whatever the cache's limit. Leave it out of a cache
that a CI service saves: it holds what the configs hold.

Test exits with 1 if a test fails, and with 0 if each passed or was skipped.
Pulling, unpacking and installing do not count towards --timeout.`,
		Example: `  hostlayer test --run tests/app.sh --junit report.xml oci:image:worker
  hostlayer test --boot --from registry.example.com/os/worker:stable oci:image:worker`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errdefs.Errorf(errdefs.BadInput, "name one image, and each script with a --run of its own")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return testAdvice.Apply(f.test(cmd, args[0])) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.boot, "boot", false, "boot the image in QEMU, in place of running its validators")
	flags.StringVar(&f.from, "from", "", "with --boot, boot the image `REF` first and update it")
	flags.Var(&f.memory, "memory", "with --boot, the guest's memory (default 2GiB)")
	flags.StringArrayVar(&f.run, "run", nil, "run the script `FILE` as the image's root; it passes by exiting with 0 (repeatable)")
	flags.StringSliceVar(&f.skip, "skip", nil, "leave out the validator `NAME` (repeatable)")
	flags.StringVar(&f.junit, "junit", "", "also write the results to `FILE`, in JUnit's XML")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Minute, "fail the tests that have not ended after this `DURATION`")
	flags.StringVar(&f.cacheDir, "cache-dir", "", "keep the unpacked base below `DIR` (default $XDG_CACHE_HOME/hostlayer)")
	flags.StringVar(&f.registry.Platform, "platform", "", "take `OS/ARCH` of a multi-architecture image (default this machine's, else the first)")
	flags.BoolVar(&f.registry.Offline, "offline", false, "refuse whatever needs the network")
	flags.BoolVar(&f.asJSON, "json", false, "print the results as JSON")
	command.AddRegistryFlags(flags, &f.registry)
	return cmd
}

func (f *testFlags) check(given func(flag string) bool) error {
	for _, name := range f.skip {
		if known := imagetest.ValidatorNames(); !slices.Contains(known, name) {
			return fmt.Errorf("--skip %q names no validator: they are %s", name, strings.Join(known, ", "))
		}
	}
	switch {
	case !f.boot && (given("from") || given("memory")):
		return errors.New("--from and --memory belong to a boot: add --boot")
	case given("from") && f.from == "":
		return errors.New("--from is empty: name the image that hosts run now, or leave the flag out")
	case f.boot && given("skip"):
		return errors.New("--boot runs no validator: leave out --skip")
	case f.memory.Bytes != nil && *f.memory.Bytes < 256<<20:
		return fmt.Errorf("--memory is %s, in which no host boots: give a size such as 1GiB", &f.memory)
	case f.timeout <= 0:
		return fmt.Errorf("--timeout is %v: give a time such as 10m", f.timeout)
	case strings.Contains(f.registry.Platform, ","):
		return fmt.Errorf("--platform is %q, and test takes one image: give one platform", f.registry.Platform)
	case f.junit == "":
		return nil
	}
	// The tests may take long, so a place that cannot take the report is refused first.
	if info, err := os.Stat(f.junit); err == nil && info.IsDir() {
		return fmt.Errorf("--junit %s is a folder: name a file", f.junit)
	}
	if err := os.MkdirAll(filepath.Dir(f.junit), 0o777); err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	return nil
}

func (f *testFlags) test(cmd *cobra.Command, name string) error {
	if err := f.check(cmd.Flags().Changed); err != nil {
		return errdefs.With(errdefs.BadInput, err)
	}
	// A reader that closes the pipe must not cut the cleaning up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx := cmd.Context()
	f.registry.Log = testAdvice.Log(cmd.ErrOrStderr())
	out, report := cmd.OutOrStdout(), imagetest.Report{Results: []imagetest.Result{}}
	opts := imagetest.Options{Timeout: f.timeout, Log: f.registry.Log, Report: func(result imagetest.Result) {
		if report.Results = append(report.Results, result); !f.asJSON {
			fmt.Fprint(out, result.Text())
		}
	}}
	for _, file := range f.run {
		script, err := imagetest.ReadScript(file)
		if err != nil {
			return fmt.Errorf("--run: %w", err)
		}
		opts.Scripts = append(opts.Scripts, script)
	}
	img, err := f.open(ctx, name)
	if err != nil {
		return err
	}
	defer img.Close() //nolint:errcheck // only read
	report.Image = img.Pinned()
	if f.boot {
		err = f.bootImage(ctx, img, opts)
	} else {
		err = imagetest.Validate(ctx, img, cacheDir(f.cacheDir), f.skip, opts)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted, so there is no verdict")
	} else if err != nil {
		return err
	}
	return f.finish(out, report)
}

func (f *testFlags) bootImage(ctx context.Context, img *registry.Image, opts imagetest.Options) (err error) {
	var from *registry.Image
	if f.from != "" {
		if from, err = f.open(ctx, f.from); err != nil {
			return fmt.Errorf("--from: %w", err)
		}
		defer from.Close() //nolint:errcheck // only read
	}
	booter, err := imagetest.NewBooter(ctx)
	if err != nil {
		return err
	}
	if booter.MemoryMiB = 2048; f.memory.Bytes != nil {
		booter.MemoryMiB = int(*f.memory.Bytes >> 20)
	}
	return booter.Boot(ctx, img, from, opts)
}

func (f *testFlags) open(ctx context.Context, name string) (*registry.Image, error) {
	img, err := openImage(ctx, name, f.registry)
	if err != nil {
		return nil, err
	}
	if err := img.CheckPolicy(ctx); err != nil {
		_ = img.Close()
		return nil, err
	}
	return img, nil
}

func (f *testFlags) finish(out io.Writer, report imagetest.Report) (err error) {
	switch {
	case f.asJSON:
		err = command.PrintJSON(out, report)
	case len(report.Results) == 0:
		_, err = fmt.Fprintln(out, "Nothing was tested: no config sets a path that has a validator, and there is no --run.")
	default:
		_, err = fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", report.Count(imagetest.Passed), report.Count(imagetest.Failed), report.Count(imagetest.Skipped))
	}
	if err == nil && f.junit != "" {
		var text []byte
		if text, err = report.JUnit(); err == nil {
			err = os.WriteFile(f.junit, text, 0o666)
		}
	}
	if err == nil && report.Count(imagetest.Failed) > 0 {
		return command.ErrReported
	}
	return err
}
