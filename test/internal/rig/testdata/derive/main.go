// Command derive stands in for ldconfig, update-ca-certificates and systemd-hwdb,
// by the name that it is called by. It reads and writes where they do, and its
// output is its inputs joined. An input that says "bad" makes it fail halfway.
package main

import (
	"os"
	"path/filepath"
	"strings"
)

func main() {
	switch filepath.Base(os.Args[0]) {
	case "ldconfig":
		join("/etc/ld.so.cache", "/etc/ld.so.conf.d/*.conf")
	case "systemd-hwdb":
		join("/etc/udev/hwdb.bin", "/usr/lib/udev/hwdb.d/*.hwdb", "/etc/udev/hwdb.d/*.hwdb")
	case "update-ca-certificates":
		for _, cert := range join("/etc/ssl/certs/ca-certificates.crt", "/usr/share/ca-certificates/*.crt", "/usr/local/share/ca-certificates/*.crt") {
			_ = os.Symlink(cert, "/etc/ssl/certs/"+strings.TrimSuffix(filepath.Base(cert), ".crt")+".pem")
		}
	}
}

func join(output string, patterns ...string) (inputs []string) {
	for _, pattern := range patterns {
		names, _ := filepath.Glob(pattern)
		inputs = append(inputs, names...)
	}
	out, err := os.Create(output)
	check(err)
	for _, name := range inputs {
		data, err := os.ReadFile(name)
		if check(err); string(data) == "bad" {
			check(&os.PathError{Op: "parse", Path: name, Err: os.ErrInvalid})
		}
		_, err = out.Write(data)
		check(err)
	}
	return inputs
}

func check(err error) {
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(1)
	}
}
