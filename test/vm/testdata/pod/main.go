// Command pod is every container of the node test, the pause container too. It
// carries out its arguments, each ACTION:PATH[:TEXT], and waits to be stopped.
package main

import (
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	for _, arg := range os.Args[1:] {
		action, rest, _ := strings.Cut(arg, ":")
		name, text, _ := strings.Cut(rest, ":")
		if err := do(action, name, text); err != nil {
			_ = os.WriteFile("/dev/termination-log", []byte(arg+": "+err.Error()), 0o644)
			os.Exit(1)
		}
	}
	<-stop
}

func do(action, name, text string) error {
	switch action {
	case "write":
		return os.WriteFile(name, []byte(text), 0o644)
	case "append":
		old, _ := os.ReadFile(name)
		return os.WriteFile(name, append(old, text...), 0o644)
	case "mount":
		return errors.Join(os.MkdirAll(name, 0o755), syscall.Mount("from-a-pod", name, "tmpfs", 0, ""))
	}
	return errors.New("no such action")
}
