// Package rig drives the built programs for the suites below test/: it writes
// MachineConfigs, builds images, and runs offline hosts.
package rig

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// Config returns a worker MachineConfig. body is YAML that goes below
// spec.config, and may have any indent that its lines share.
func Config(name, version, body string) string {
	return fmt.Sprintf(`apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: %s
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: %s
%s`, name, version, indent(body))
}

// FileConfig returns a MachineConfig of files, given as pairs of path and contents.
func FileConfig(name string, pathsAndContents ...string) string {
	body := "storage:\n  files:\n"
	for i := 0; i < len(pathsAndContents); i += 2 {
		body += fmt.Sprintf("    - {path: %q, mode: 0644, contents: {source: %q}}\n", pathsAndContents[i], DataURL(pathsAndContents[i+1]))
	}
	return Config(name, "3.4.0", body)
}

// UnitConfig returns a MachineConfig that defines and enables one unit.
func UnitConfig(name, unit, contents string) string {
	return Config(name, "3.4.0", fmt.Sprintf("systemd:\n  units:\n    - {name: %q, enabled: true, contents: %q}\n", unit, contents))
}

// KernelConfig returns a MachineConfig of kernel arguments.
func KernelConfig(name string, args ...string) string {
	config := Config(name, "3.4.0", "") + "  kernelArguments:\n"
	for _, arg := range args {
		config += fmt.Sprintf("    - %q\n", arg)
	}
	return config
}

// DataURL returns the source that stands for contents.
func DataURL(contents string) string {
	return "data:;base64," + base64.StdEncoding.EncodeToString([]byte(contents))
}

func indent(body string) string {
	body = strings.TrimRight(strings.TrimLeft(body, "\n"), "\n\t ")
	if body == "" {
		return ""
	}
	margin := body[:len(body)-len(strings.TrimLeft(body, "\t "))]
	var out strings.Builder
	for line := range strings.SplitSeq(body, "\n") {
		out.WriteString("    " + strings.TrimPrefix(line, margin) + "\n")
	}
	return out.String()
}
