package problem

import "slices"

// Check is the stable name of a kind of problem. Pipelines silence warnings by
// it, so a name is never changed or taken away.
type Check string

// Info is a row of the table from which docs/reference-checks.md is written.
type Info struct {
	Name     Check
	Severity Severity
	Finds    string
}

var table []Info

func define(name Check, severity Severity, finds string) Check {
	table = append(table, Info{name, severity, finds})
	return name
}

// Checks returns every check, in the order of the docs.
func Checks() []Info { return slices.Clone(table) }

func (c Check) info() (Info, bool) {
	i := slices.IndexFunc(table, func(info Info) bool { return info.Name == c })
	if i < 0 {
		return Info{}, false
	}
	return table[i], true
}

// The checks.
var (
	UnitExecMissing   = define("unit-exec-missing", Warning, "A program of `ExecStart=` or its like, or the script that it is given, which the image lacks")
	UnitExecMode      = define("unit-exec-mode", Warning, "A unit's program that is not executable, or not for the unit's `User=`")
	UnitExecSyntax    = define("unit-exec-syntax", Warning, "A command line with an open quote, a relative path, a `%` that systemd takes for its own, or a shell's `>` or `&&` and no shell")
	UnitSyntax        = define("unit-syntax", Warning, "A line that is neither a section's header nor `Key=value`, or stands before the first section")
	UnitSection       = define("unit-section-unknown", Warning, "A section that this type of unit does not have")
	UnitKey           = define("unit-key-unknown", Warning, "A key that systemd does not have, or has in another section")
	UnitValue         = define("unit-value", Warning, "A value that systemd cannot read: a boolean, a time span, a size, a mode, `Type=`, `Restart=`, `Environment=`, a unit's name")
	UnitCalendar      = define("unit-calendar", Warning, "An `OnCalendar=` that is no calendar event")
	UnitInvalid       = define("unit-invalid", Warning, "A unit that systemd refuses with its drop-ins: no or two `ExecStart=`, a timer with no time, a socket with no address")
	UnitUser          = define("unit-user-missing", Warning, "A `User=` or `Group=` that nothing defines")
	UnitFileMissing   = define("unit-file-missing", Warning, "An `EnvironmentFile=` or `WorkingDirectory=` that nothing provides")
	UnitDependency    = define("unit-dependency-missing", Warning, "A unit that the image lacks in `Requires=` or `WantedBy=`, or as what a timer, socket or path starts; a misspelt target")
	UnitMountPath     = define("unit-mount-path", Warning, "A mount or swap unit whose name does not match its path, or whose path leads through a symlink")
	UnitDropInUnused  = define("unit-drop-in-unused", Notice, "A drop-in for a unit that the image lacks")
	UnitNotEnabled    = define("unit-not-enabled", Warning, "`enabled: true` on a unit that is absent or masked, or has no usable `[Install]`")
	UnitConflict      = define("unit-conflict", Warning, "An `enabled` or `mask` that another entry, or the base, undoes")
	UnitLinkRepaired  = define("unit-link-repaired", Notice, "A dangling link of the base that was removed or repointed")
	QuadletNoPodman   = define("quadlet-no-podman", Warning, "A Quadlet file on a base with no Podman")
	ScriptLineEnds    = define("script-line-ends", Warning, "A script with CRLF line ends")
	ScriptShebang     = define("script-shebang", Warning, "A script that is run and does not start with `#!`")
	ScriptInterpreter = define("script-interpreter-missing", Warning, "An interpreter after `#!` that the image lacks")
	ScriptSyntax      = define("script-syntax", Warning, "A shell script with a quote, `if`, loop or brace that is not closed")
	ProgramPlatform   = define("program-platform", Warning, "A binary for another processor, or for a C library that the image lacks")
	FileName          = define("file-name", Warning, "A name that the directory's reader passes over, such as one in `sysctl.d` with no `.conf`")
	FileMode          = define("file-mode", Warning, "A mode or owner that the reader refuses, such as a sudoers file at 0666 or a health program at 0644")
	FileUnread        = define("file-unread", Warning, "A file in a misspelt directory, or one that the base's settings do not include")
	FileEncoding      = define("file-encoding", Warning, "UTF-16, a byte order mark or CRLF line ends, where the reader cannot take them")
	FileSyntax        = define("file-syntax", Warning, "A line that the reader refuses, in any of the formats that lint reads")
	FileReference     = define("file-reference-missing", Warning, "An account, program, module or link target that a file names and the image lacks")
	SSHDOverridden    = define("sshd-overridden", Warning, "A setting for sshd that has no effect, since a file of the base sets it first")
	ReaderMissing     = define("reader-missing", Notice, "Settings for a program that the image lacks")
	UserShell         = define("user-shell-missing", Warning, "A login shell that the image lacks")
	UserKey           = define("user-ssh-key", Warning, "An SSH key that is cut short or damaged")
	UserPassword      = define("user-password-hash", Warning, "A `passwordHash` that is no hash")
	GroupMissing      = define("user-group-missing", Warning, "A name in `groups` that nothing defines")
	OwnerIDNotFixed   = define("owner-id-not-fixed", Warning, "A file for an ostree host, whose owner has no `uid` or `gid`")
	Secret            = define("secret", Warning, "A private key, password, password hash or token, which anyone who can pull the image can read")
	SignKeyUntrusted  = define("sign-key-untrusted", Warning, "A build that is signed with a key which the image's own `policy.json` does not trust for that repository")
	StateNoApplier    = define("state-no-applier", Warning, "A path in `/var` or `/home` in an image that has no applier to deliver it")
	Ostree            = define("ostree", Warning, "What bootc or ostree would drop or pass over")
	NotRegenerated    = define("not-regenerated", Notice, "A kernel module or a setting that takes effect only once `modules.dep` or the initramfs is made again")
	BaseHostFiles     = define("base-host-files", Notice, "A base with a filled `/etc/hostname` or `/etc/resolv.conf`, which may be the build machine's")
	BaseUnbootable    = define("base-unbootable", Notice, "A base with no kernel or no systemd")
	BaseSymlinkHidden = define("base-symlink-hidden", Notice, "A layer of the base with a directory where a lower one has a symlink")
	BaseUsrHidden     = define("base-usr-hidden", Error, "The same for `/bin`, `/sbin`, `/lib` or `/lib64`, which leaves a host without its programs")
	ApplierSettings   = define("applier-settings", Error, "A signature policy, `registries.conf`, `registries.d`, file of logins, `upgrade.json` or `health.json` with which a host could never update again")
	PolicyRejectsAll  = define("policy-rejects-all", Warning, "A signature policy with no rule but `reject`, which no update passes")
	PolicyAttachments = define("policy-attachments", Warning, "On an ostree base, a policy that asks for sigstore signatures which `registries.d` does not let bootc and rpm-ostree find")
	BaseHardLink      = define("base-hard-link", Error, "A hard link into a lower layer of the base, which a host cannot unpack")
	General           = define("config", Warning, "Any problem that has no name of its own, such as one of YAML or of an Ignition field. These are of every severity")
)

// The checks of reading the input.
var (
	OtherKind   = define("other-kind", Notice, "A document that is no MachineConfig, and is skipped")
	NodeKind    = define("node-kind", Notice, "A skipped object that changes nodes through an operator, such as a KubeletConfig")
	StaleOutput = define("butane-output-stale", Warning, "A file that Butane wrote, and that differs from what its source gives today")
	FileEmptied = define("file-emptied", Notice, "A file of spec 2 with no source, which is written empty")
)

// The checks of the hand-over to OpenShift's Machine Config Operator.
var (
	MCORefuses     = define("mco-refuses", Error, "An osImageURL config, or a change to the cluster, with which the MCO could not render a pool")
	CutoverDiffers = define("cutover-differs", Warning, "A file, unit, account or kernel argument that the cut-over would change on the nodes. A notice once there is no config left to delete")
	MCOKeeps       = define("mco-keeps", Notice, "A config that must stay in the cluster")
	MCONoReturn    = define("mco-no-return", Notice, "A baked config that the MCO would not take back")
)
