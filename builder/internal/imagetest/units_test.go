package imagetest

import "testing"

func TestAProgramOnAMountIsNotMissing(t *testing.T) {
	mounts := mountPoints([]Setting{{"c", `/etc/systemd/system/my\x2ddata.mount`}}, "/dev/a / ext4\n#/dev/b /old ext4\nserver:/a /shared/ nfs\n")
	for program, want := range map[string]bool{"/my-data/bin/a": true, "/shared/a": true, "/old/a": false, "/my/data/a": false} {
		if got := unknowable("a.service", "Command "+program+" is not executable: No such file or directory", nil, mounts); got != want {
			t.Errorf("%s is excused: %v", program, got)
		}
	}
}
