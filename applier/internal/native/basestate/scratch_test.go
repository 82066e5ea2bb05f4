package basestate

import (
	"errors"
	"os"
	"testing"
)

func TestAHeldDirectoryCannotBeSwapped(t *testing.T) {
	top, elsewhere := t.TempDir(), t.TempDir()
	dir := top + scratchDir
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	held, release, err := hold(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	if err := errors.Join(os.Rename(dir, top+"/moved"), os.Symlink(elsewhere, dir), os.WriteFile(held+"/file", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(top + "/moved/file"); err != nil {
		t.Errorf("the file is not in the held directory: %v", err)
	}
	if _, _, err := hold(dir); err == nil {
		t.Error("a symlink was held")
	}
	if err := os.Chmod(top+"/moved", 0o777); err != nil {
		t.Fatal(err)
	}
	if _, _, err := hold(top + "/moved"); err == nil {
		t.Error("a directory that others can write was held")
	}
}
