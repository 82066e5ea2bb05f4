package qemu

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestFirmwareIsTheFirstThatSuits(t *testing.T) {
	dir := t.TempDir()
	describe := func(name, architecture, feature string) string {
		code := filepath.Join(dir, name+".fd")
		testkit.Must(t, os.WriteFile(code, nil, 0o644))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name+".json"), []byte(`{"interface-types": ["uefi"],
			"mapping": {"executable": {"filename": "`+code+`", "format": "qcow2"}, "nvram-template": {"filename": "`+code+`"}},
			"targets": [{"architecture": "`+architecture+`"}], "features": ["`+feature+`"]}`), 0o644))
		return code
	}
	describe("10-secure", "x86_64", "requires-smm")
	describe("20-arm", "aarch64", "acpi-s3")
	testkit.Must(t, os.Remove(describe("30-removed", "x86_64", "acpi-s3")))
	if _, err := findFirmware([]string{dir}); err == nil || !strings.Contains(err.Error(), "package ovmf") {
		t.Errorf("with none that suits: %v", err)
	}
	want := flash{describe("40-plain", "x86_64", "acpi-s3"), "qcow2"}
	describe("50-later", "x86_64", "acpi-s3")
	if got, err := findFirmware([]string{dir}); err != nil || got.Code != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

// The scripts stand in for QEMU, with what it prints in each case.
func TestKVMIsUsedOnlyWhereAGuestRuns(t *testing.T) {
	for script, want := range map[string]bool{
		`printf '\033[2J'; exec sleep 100`:                                                   true,
		`echo 'KVM internal error. Suberror: 1' >&2; exec sleep 100`:                         false,
		`echo 'Could not access KVM kernel module: Permission denied' >&2; exit 1`:           false,
		`echo 'warning: host lacks a feature' >&2; sleep 0.1; printf BdsDxe; exec sleep 100`: true,
	} {
		standIn := Installation{program: filepath.Join(t.TempDir(), program)}
		testkit.Must(t, os.WriteFile(standIn.program, []byte("#!/bin/sh\n"+script), 0o755))
		if got := standIn.kvmWorks(t.Context()); got != want {
			t.Errorf("%s: KVM works: %v, want %v", script, got, want)
		}
	}
}
