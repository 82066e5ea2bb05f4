package install

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// write has format fill the disk, which it gets blank and of the given size.
func (t *target) write(size int64, format func(name string) error) error {
	if t.device == nil {
		return t.writeFile(size, format)
	}
	if err := t.writeDevice(format); err != nil {
		return errdefs.Mark(ErrHalfWritten, fmt.Errorf("%w\n%s does not boot", err, t.path))
	}
	return nil
}

// writeFile lets the file appear only when it is whole. It is root's alone, as images hold secrets.
func (t *target) writeFile(size int64, format func(name string) error) (err error) {
	temp := t.path + durable.TempSuffix
	file, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	// Without a lock on it, the file is what a killed run left.
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("another install is writing %s: wait for it", t.path)
	}
	for _, step := range []func() error{
		func() error { return errors.Join(file.Chmod(0o600), file.Truncate(0), file.Truncate(size)) },
		func() error { return format(temp) },
		file.Sync,
		func() error { return durable.Rename(temp, t.path) },
	} {
		if err := step(); err != nil {
			_ = os.Remove(temp)
			return err
		}
	}
	return nil
}

func (t *target) writeDevice(format func(name string) error) (err error) {
	device, err := os.OpenFile(t.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	for _, at := range []int64{0, t.size - signatureSpan} {
		if _, err := device.WriteAt(make([]byte, signatureSpan), at); err != nil {
			return err
		}
	}
	if err := device.Sync(); err != nil {
		return err
	}
	// The tools claim the device themselves.
	t.close()
	if err := errors.Join(format(t.path), device.Sync()); err != nil {
		return err
	}
	// This only shows the partitions on this machine, and not every device can.
	_ = unix.IoctlSetInt(int(device.Fd()), unix.BLKRRPART, 0)
	return nil
}
