// Command machine is the virtual machine of demo.sh.
//
//	machine kargs        prints the kernel arguments that the guest needs
//	machine run PORT     boots ./disk.img until a signal comes, with its SSH on that port of loopback
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/internal/qemu"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	found, err := qemu.Find(ctx)
	switch {
	case err != nil:
		return err
	case len(args) == 1 && args[0] == "kargs":
		fmt.Println(strings.Join(found.KernelArguments(), " "))
		return nil
	case len(args) != 2 || args[0] != "run":
		return errors.New("usage: machine kargs | machine run PORT")
	}
	machine := qemu.Machine{
		Installation: found, Disk: "disk.img", Dir: ".", Console: "console.log", MemoryMiB: 1024,
		Network: []string{"hostfwd=tcp:127.0.0.1:" + args[1] + "-:22"},
	}
	for ctx.Err() == nil {
		boot, err := machine.Start(ctx)
		if err == nil {
			err = boot.Wait()
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}
