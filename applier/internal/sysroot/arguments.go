package sysroot

// Kernel arguments of a host's own that init reads from its Settings.
const (
	// BootArgument names the boot partition, as PARTUUID=, UUID=, LABEL=, PARTLABEL= or a device.
	BootArgument = "hostlayer.boot"
	// GrowArgument, if "yes", has each boot extend the root to the end of its disk.
	GrowArgument = "hostlayer.grow"
)
