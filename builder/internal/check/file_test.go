package check_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// formats has, for each kind of file, lines that its reader takes, and lines that it does not with words of their fix.
var formats = []struct {
	path, good string
	bad        map[string]string
}{
	{"/etc/sysctl.d/a.conf", "; c\nvm.swappiness = 10\nnet/ipv4/conf/eth0.1/rp_filter=1\n-net.ipv4.conf.all.x\nnet.ipv4.tcp_rmem = 1 2 3\nfs.file-nr=1", map[string]string{
		"vm.swappiness 10": "key = value", "sysctl -w vm.swappiness=1": "no key", "vm.swapiness=1": "vm.swappiness?", "fs.file_max=1": "fs.file-max?", "kernal.panic=1": "no key starts",
	}},
	{"/etc/modprobe.d/a.conf", "blacklist a # why\nblacklist b\t# why\noptions a \\\n b=1\ninstall a /bin/false", map[string]string{
		"option a b=1": "options?", "options a": "MODULE ...", "blacklist a b": "one module", "nouveau": "start it with",
	}},
	{"/etc/modules-load.d/a.conf", "br_netfilter", map[string]string{"bonding mode=1": "bare name", "a.ko": "bare name"}},
	{"/etc/tmpfiles.d/a.conf", "d /var/a 0750 root wheel 10d\nw+ /sys/a - - - - x y\nL \"/a b\" - - - - /c\nd %h/x ~0700 :0 - ab:1h", map[string]string{
		"/var/a 0755": "TYPE PATH", "w /sys/a never": "no mode", "L /a - - - /b": "no age",
	}},
	{"/etc/sysusers.d/a.conf", "u app - \"An app\" /var/a\nm app wheel", map[string]string{"user app": "refuses", "u app - An app of ours /var/a": "refuses"}},
	{"/etc/udev/rules.d/a.rules", "ACTION!=\"add\", GOTO=\"e\"\nKERNEL==\"sd*\" ATTR{queue/x}=\"a\\\"b\",, \\\n RUN+=\"/bin/true %k\"\nLABEL=\"e\"", map[string]string{
		`KERNEL=="sd*, MODE="0660"`: "quotes", `ACTION="add", MODE="0660"`: "ACTION==", `SUBSYTEM=="net"`: "SUBSYSTEM?", `MODE=="0660"`: "only be set",
		`KERNEL==sda`: "quotes", `GOTO="x"`: "LABEL", `KERNEL=="a", MODE="0660" # why`: "comment",
	}},
	{"/etc/ssh/sshd_config.d/a.conf", "permitrootlogin=No # why\nPort 2222\nProtocol 2\nMatch User a\n\tX11Forwarding \"yes\"", map[string]string{
		"PermitRootLogn no": "PermitRootLogin?", "PasswordAuthentication false": "yes, no", "PermitRootLogin prohibit_password": "prohibit-password?",
		"Port 22 2222": "one number", "Port 70000": "one number", "AllowUsers": "no value", "ForwardAgent yes": "no keyword", "UseDNS: no": "UseDNS?",
		"Ciphers a, b": "no spaces", "Match Usr a": "User?",
	}},
	{"/etc/sudoers.d/a", `#includedir /etc/x
Defaults:ops !requiretty, env_keep += "A # B"
ann ALL=ALL#why
Cmnd_Alias NET = /sbin/ip, /bin/ss
%wheel ALL=(ALL:ALL) NOPASSWD:SETENV: ALL # why
#1000, ann ALL = (root, bob) CWD=/ /bin/mount -o a\,b, !NET, PASSWD : sudoedit /etc/x : other = ALL
ops ALL=NOPASSWD: /bin/systemctl restart a, \
  /bin/chown a\:b /x, /usr/bin/env A=b c, ^/bin/(a|b){1,2}$`, map[string]string{
		"ops ALL=(ALL) NOPASSWD ALL": "colon after NOPASSWD", "ops ALL=(ALL) NOPASSWORD: ALL": "NOPASSWD?", "ops ALL=(ALL) systemctl": "absolute path",
		"ops ALL=(ALL NOPASSWD: ALL": "WHO HOSTS", "ops (ALL) ALL": "WHO HOSTS", "ops ALL=(ALL)": "WHO HOSTS", "Default !requiretty": "Defaults?", `Defaults a="b`: "quote",
		"Defaults !requirety": "requiretty?",
	}},
	{"/etc/cron.d/a", "MAILTO = \"\"\n*/5 1-3 * jan mon-fri root A=b run\n@reboot root run", map[string]string{"* * * * * /bin/run now": "the user", "* * * * root run": "five fields"}},
	{"/etc/fstab", "UUID=a /var/a ext4 defaults,nofail 0 2\n/var/s none swap sw\ntmpfs /var/t tmpfs", map[string]string{"/dev/a /var/a ext4 defaults, nofail 0 0": "no space", "/dev/a var ext4": "PATH"}},
	{"/etc/hosts", "::1 localhost\nfe80::1%eth0 a", map[string]string{"db 192.0.2.1": "address first"}},
	{"/etc/hostname", "web-1.example.com", map[string]string{"HOSTNAME=web": "name alone"}},
	{"/etc/security/limits.d/a.conf", "* soft nofile 1 # why\n@a - memlock unlimited", map[string]string{"* nofile 1": "soft|hard", "* soft nofiles 1": "nofile?"}},
	{"/etc/pam.d/a", "@include b\n-session [success=1 default=ignore] pam_x.so", map[string]string{"sesion required pam_x.so": "session?"}},
	{"/etc/audit/rules.d/a.rules", "-w /etc/a -p wa", map[string]string{"auditctl -w /etc/a": "an option"}},
	{"/etc/chrony.conf", "pool a iburst\npeer b\nlog tracking\nntsdumpdir /var/a", map[string]string{"sever a": "server?", "server=a": "no ="}},
	{"/etc/NetworkManager/conf.d/a.conf", "[main]\ndns=none", map[string]string{"dns none": "key=value"}},
	{"/etc/systemd/journald.conf.d/a.conf", "[Journal]\nStorage=auto", map[string]string{"SystemMaxUsage=1G": "SystemMaxUse=?", "Storage=persistnt": "persistent?", "SystemMaxUse=lots": "a size", "[Journald]": "[Journal]?"}},
	{"/etc/systemd/network/a.network", "[Match]\nName=a\n[SR-IOV]\nTrust=yes\n[Network]\nAddress=192.0.2.2/24\nGateway=_dhcp4", map[string]string{
		"Addrexs=192.0.2.2/24": "Address=?", "Gateway=192.0.2": "one address", "[Netwxrk]": "[Network]?", "MTUBytes=1": "move it to",
	}},
	{"/etc/crio/crio.conf.d/a", "[[registry]]\nlocation = \"a\"", map[string]string{"[[registry]": "TOML", "prefix = hunter2": "TOML"}},
	{"/etc/docker/daemon.json", "{\n\"a\": 1}", map[string]string{"hunter2": "JSON"}},
	{"/etc/nmstate/a.yml", "docker:\n  a: b", map[string]string{"\tc: d": "YAML"}},
}

func TestFormats(t *testing.T) {
	var scenes []scene
	for _, format := range formats {
		good := format.good + "\n"
		scenes = append(scenes, scene{name: format.path, declared: files{format.path: good}})
		for line, words := range format.bad {
			want := fmt.Sprintf("file-syntax:%d %s", strings.Count(good, "\n")+1, words)
			if words == "YAML" {
				want = "file-syntax:2 YAML" // The parser names the line before a tab.
			}
			scenes = append(scenes, scene{name: line, declared: files{format.path: good + line + "\n"}, want: want})
		}
	}
	play(t, scenes)
}

func TestNamesAndModes(t *testing.T) {
	const rule, script = "ops ALL=(ALL) ALL\n", "#!/bin/sh\n"
	const modules = "/usr/lib/modules/6.1.0/"
	debian := files{"/etc/debian_version": "13"}
	sshd := files{"/etc/ssh/sshd_config": "Include sshd_config.d/*.conf\nUsePAM yes\n", "/etc/ssh/sshd_config.d/50-os.conf": "X11Forwarding yes\n"}
	play(t, []scene{
		{declared: files{"/etc/sysctl.d/90-x": "a.b=1"}, want: "file-name:0 name it 90-x.conf"},
		{declared: files{"/usr/lib/udev/rules.d/a.rule": "#"}, want: "file-name:0 name it a.rules"},
		{declared: files{"/etc/sudoers.d/ops.conf 0440": rule}, want: "file-name:0 name it ops"},
		{declared: files{"/etc/cron.daily/a.sh 0755": script}, base: debian, want: "file-name:0 a dot"},
		{declared: files{"/usr/local/share/ca-certificates/a.pem": "x"}, want: "file-name:0 a.crt"},
		{declared: files{etc + "a.servce": "[Service]\n"}, want: "file-name:0 .service?"},
		{declared: files{etc + "chronyd.service.d/override": "[Service]\n"}, want: "file-name:0 override.conf"},
		{declared: files{"/etc/systemd/network/a.netwrok": "[Match]\n"}, want: "file-name:0 .network?"},
		{declared: files{"/etc/containers/systemd/a.containr": "#"}, want: "file-name:0 .container?"},
		{declared: files{"/etc/sudoers.d/ops 0666": rule}, want: "file-mode:0 give it mode 0440"},
		{declared: files{"/etc/sudoers.d/ops 0440 1000": rule}, want: "file-mode:0 not root's"},
		{declared: files{"/etc/hostlayer/health.d/a": script}, want: "file-mode:0 the health check cannot run it"},
		{declared: files{"/etc/hostlayer/health.d/a 0755": "true\n"}, want: "script-shebang:1 the health check"},
		{declared: files{"/etc/NetworkManager/system-connections/a": "[connection]\n"}, want: "file-mode:0 0600 | reader-missing:0 NetworkManager"},
		{declared: files{"/etc/systemd/network/a.network 0600": "[Match]\n"}, want: "file-mode:0 cannot read"},
		{declared: files{"/etc/udev/rules.d/a.rules": `RUN+="/opt/a b"`, "/opt/a": script}, want: "file-mode:1 udev cannot run"},
		{declared: files{"/etc/udev/rules.d/a.rules": `RUN+="/opt/a b"`}, want: "file-reference-missing:1 no /opt/a"},
		{name: "the vendor's rule", declared: files{"/etc/udev/rules.d/a.rules": `RUN+="/opt/a b"`}, base: files{"/usr/lib/udev/rules.d/a.rules": "x"}},
		{declared: files{"/etc/cron.d/a": "@daily root /opt/a b\n"}, want: "file-reference-missing:1 no /opt/a"},
		{declared: files{"/home/ann/.ssh/authorized_keys 0600": "x", "/root/.ssh/authorized_keys 0666": "x"}, want: "file-mode:0 give it that user | file-mode:0 0666"},
		{
			declared: files{"/etc/modules-load.d/a.conf": "br-netfilter\nbr_netfiltr\nbr_netfilter2\nbr_netfilter3\nother_one\n"}, want: "file-reference-missing:2 br_netfilter?",
			base: files{modules + "kernel/br_netfilter.ko.xz": "x", modules + "modules.builtin": "a/br_netfilter2.ko\n", modules + "modules.alias": "alias br-netfilter3 a\n"},
		},
		{declared: files{"/etc/limits.d/a.conf": "#"}, want: "file-unread:0 /etc/security/limits.d?"},
		{declared: files{"/etc/systemd/systen/a.service": "#"}, want: "file-unread:0 /etc/systemd/system?"},
		{declared: files{"/etc/sysctl.conf.d/a.conf": "#", "/etc/modprobe/a.conf": "#"}, want: "file-unread:0 /etc/sysctl.d? | file-unread:0 /etc/modprobe.d?"},
		{declared: files{"/etc/module-load.d/a.conf": "#"}, want: "file-unread:0 /etc/modules-load.d?"},
		{declared: files{etc + "chronyd.d/a.conf": "#"}, want: "file-unread:0 chronyd.service.d?"},
		{declared: files{etc + "a.container": "#"}, want: "file-unread:0 /etc/containers/systemd"},
		{declared: files{"/etc/sysctl.conf": "a.b=1"}, base: files{"/usr/lib/systemd/systemd-sysctl": "x"}, want: "file-unread:0 sysctl.d"},
		{declared: files{"/etc/ssh/sshd_config.d/a.conf": "Port 1"}, base: files{"/etc/ssh/sshd_config": "Port 2"}, want: "file-unread:0 no Include"},
		{declared: files{"/etc/ssh/sshd_config.d/99-a.conf": "UsePAM no\nX11Forwarding no"}, base: sshd, want: "sshd-overridden:2 50-os.conf"},
		{declared: files{"/etc/ssh/sshd_config": "Port 1\nUsePAM no\n"}, appends: true, base: sshd, want: "sshd-overridden:2 /etc/ssh/sshd_config:"},
		{declared: files{"/etc/modprobe.d/a.conf": "blacklist a\r\n"}, want: "file-encoding:1 CRLF"},
		{declared: files{"/etc/sysctl.d/a.conf": "\uFEFFa.b=1\r\n"}, want: "file-encoding:1 byte order mark"},
		{declared: files{"/etc/cron.d/a": "@daily app run"}, want: "file-reference-missing:1 the user app | file-syntax:1 line break"},
		{declared: files{"/etc/tmpfiles.d/a.conf": "d /var/a - - whell"}, want: "file-reference-missing:1 wheel?"},
		{declared: files{"/etc/pam.d/a": "auth required pam_unx.so"}, base: files{"/usr/lib64/security/pam_unix.so": "x"}, want: "file-reference-missing:1 pam_unx.so"},
		{declared: files{"/etc/localtime": "-> ../usr/share/zoneinfo/Berln"}, base: files{"/usr/share/zoneinfo/Berlin": "x"}, want: "file-reference-missing:0 zoneinfo/Berlin?"},
		{declared: files{"/usr/local/share/ca-certificates/a.crt": "-----BEGIN CERTIFICATE----- AAAA"}, want: "file-syntax:0 PEM"},

		{name: "set aside", declared: files{"/etc/sysctl.d/README": "x", "/etc/sysctl.d/a.conf.disabled": "x", "/etc/hostlayer/health.d/.keep": "x", "/etc/modprobe.d/empty": ""}},
		{name: "read by name", declared: service("ExecStart=/bin/true -p /etc/sysctl.d/late", files{"/etc/sysctl.d/late": "a.b=1"})},
		{name: "a key beside its source", declared: files{"/etc/apt/sources.list.d/a.list": "deb [signed-by=/etc/apt/sources.list.d/a.asc] file:/a b c", "/etc/apt/sources.list.d/a.asc": "x"}},
		{name: "dnf's other directory", declared: files{"/etc/yum/repos.d/a.repo": "[a]"}},
		{name: "turned off", declared: files{"/etc/cron.daily/a": script}, base: files{"/etc/cron.daily/a 0755": script}},
		{name: "replaced", declared: files{"/etc/cron.daily/a": script + "b"}, base: files{"/etc/cron.daily/a 0755": script + "a"}, want: "file-mode:0 cannot run"},
		{name: "a dot on Red Hat", declared: files{"/etc/cron.daily/a.sh 0755": "true\n"}},
		{name: "a link reads it", declared: files{"/etc/sysctl.conf": "a.b=1"}, base: files{"/usr/lib/systemd/systemd-sysctl": "x", "/etc/sysctl.d/99.conf": "-> ../sysctl.conf"}},
		{name: "first of all", declared: files{"/etc/ssh/sshd_config.d/10-a.conf": "X11Forwarding no", "/etc/ssh/sshd_config.d/60-b.conf": "X11Forwarding yes"}, base: sshd},
		{name: "a newer sshd", declared: files{"/etc/ssh/sshd_config.d/a.conf": "QuantumResistance yes"}, base: files{"/usr/sbin/sshd": "\x00quantumresistance\x00"}},
		{name: "only the appended lines", declared: files{"/etc/fstab": "# ours\nbad\n"}, appends: true, base: files{"/etc/fstab": "bad\nbad\nbad\n"}, want: "file-syntax:2 line 5"},
		{name: "five at most", declared: files{"/etc/hosts": strings.Repeat("bad\n", 99)}, want: "file-syntax:1 | file-syntax:2 | file-syntax:3 | file-syntax:4 | file-syntax:5"},
	})
}

func TestTheAppliersSettings(t *testing.T) {
	const dir = "/etc/containers/"
	play(t, []scene{
		{declared: files{dir + "registries.conf": "#\n[[registry]\nlocation = \"a\"\n"}, want: "applier-settings:2 never update again"},
		{declared: files{dir + "registries.conf": "a = hunter2\nb = 1\n"}, want: "applier-settings:1 found ..."},
		{declared: files{dir + "policy.json": "{\n\"default\": [],\n}\n"}, want: "applier-settings:3"},
		{declared: files{dir + "registries.d/a.yaml": "docker: hunter2\n"}, want: "applier-settings:0 cannot unmarshal"},
	})
}

func TestSecrets(t *testing.T) {
	var scenes []scene
	for text, what := range map[string]string{
		"-----BEGIN OPENSSH " + "PRIVATE KEY-----":    "private key",
		`{"auths": {"r": {"auth": "hunter2"}}}`:       "pull secret",
		"ann:$6$hunter2$0123456789abcdefgh":           "password hash",
		"AWS_SECRET_ACCESS_KEY=hunter2":               "in a variable",
		`export DB_PASSWORD="hunter2"`:                "in a variable",
		`Environment=A=b "API_KEY=hunter2"`:           "in a variable",
		"a: ghp_" + strings.Repeat("hunter2", 5):      "access token",
		"proxy=http://ann:hunter2@proxy.example:3128": "in a URL",
		"PrivateKey = hunter2hunter2=":                "for a network",
	} {
		scenes = append(scenes, scene{declared: files{"/etc/app": "#\n" + text + "\n"}, want: "secret:2 " + what})
	}
	play(t, append(scenes,
		scene{name: "a credential", declared: files{"/etc/credstore/db": "hunter2\n"}, want: "secret:1 a credential"},
		scene{name: "is reported once", declared: files{"/etc/credstore/db": "DB_PASSWORD=hunter2\n"}, want: "secret:1 a credential"},
		scene{name: "empty or encrypted", declared: files{"/etc/credstore/db": "", "/etc/credstore.encrypted/db": "hunter2\n"}},
		scene{name: "none", declared: files{"/etc/app": `# not the PRIVATE KEY, nor DB_PASSWORD=hunter2, nor http://a:hunter2@b
PATH=/a:$PATH
{"auths": {}}
TOKEN=$(cat /run/token)
DB_PASSWORD="${PASSWORD}"
DB_PASSWORD=
DB_PASSWORD_FILE=/run/x
USE_TOKEN=true
SSH_KEY=id_rsa
SSH_PRIVATE_KEY=id_ed25519
PRIVATE_KEY=server.key
PULL_SECRET=pull-secret
ASK_PASSWORD=never
TOKEN=\$OTHER
TOKEN=os.environ["TOKEN"]
API_KEY=read_key(path)
PrivateKeyFile=/etc/wg.key
url=https://ann:$TOKEN@example.com ssh://git@example.com:22/a
`}},
		scene{name: "the base's", declared: files{"/etc/app": "A=b\n"}, appends: true, base: files{"/etc/app": "TOKEN=hunter2\n"}},
	))
}

func TestAccounts(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
	user := func(u spec.User) []spec.User {
		u.Name = "ann"
		return []spec.User{u}
	}
	play(t, []scene{
		{users: user(spec.User{Shell: new("/bin/zsh")}), want: "user-shell-missing:0 /bin/zsh"},
		{users: user(spec.User{PasswordHash: new("$6$hunter2$y")}), want: "secret:0 password hash"},
		{users: user(spec.User{PasswordHash: new("hunter2")}), want: "secret:0 | user-password-hash:0 mkpasswd"},
		{users: user(spec.User{SSHAuthorizedKeys: []string{key, key[:len(key)-4], "~/.ssh/id.pub"}}), want: "user-ssh-key:0 key 2 | user-ssh-key:0 key 3"},
		{name: "sound", users: user(spec.User{Shell: new("/sbin/nologin"), PasswordHash: new("!"), SSHAuthorizedKeys: []string{"no-pty " + key + " a b\n# c\n" + key}})},
	})
}

func TestBase(t *testing.T) {
	hidden := func(name, target string) base.Faults {
		return base.Faults{HiddenSymlinks: []base.Link{{Path: name, Target: target, Layer: 2}}}
	}
	play(t, []scene{
		{base: files{"/etc/hostname": "builder\n", "/etc/resolv.conf": ""}, want: "base-host-files:0 /etc/hostname"},
		{name: "a config's own", base: files{"/etc/resolv.conf": "a"}, declared: files{"/etc/resolv.conf": "b"}},
		{base: files{"/usr/lib/modules/6.1.0/vmlinuz": "-> gone"}, want: "base-unbootable:0 no kernel"},
		{base: files{"/sbin/tool": "x"}, faults: hidden("/sbin", "usr/sbin"), want: "base-usr-hidden:0 no /sbin/cron"},
		{base: files{"/a/tool": "x"}, faults: hidden("/a", "/usr/bin"), want: "base-symlink-hidden:0 no /a/sh"},
		{name: "replaced on purpose", base: files{"/sbin/cron": "x"}, faults: hidden("/sbin", "usr/sbin")},
		{faults: base.Faults{LowerHardLinks: []base.Link{{Path: "/a", Target: "/b", Layer: 2}}}, want: "base-hard-link:0 /a as a hard link to /b"},
		{declared: files{"/lib/modules/6.1.0/extra/a.ko.xz": "x"}, want: "not-regenerated:0 modules.dep is not made again"},
		{name: "regenerated", declared: files{"/etc/dracut.conf.d/a.conf": "a=b", "/lib/modules/6.1.0/a.ko": "x"}, regenerates: true},
		{declared: files{"/etc/dracut.conf.d/a.conf": "a=b"}, want: "not-regenerated:0 regenerate:"},
		{declared: files{"/etc/modprobe.d/a.conf": "blacklist a"}, base: files{"/boot/initrd.img-6.1.0": "x"}, want: "not-regenerated:0 initramfs"},
	})
}

func FuzzContents(f *testing.F) {
	paths := []string{etc + "a.service", etc + "a.timer", etc + "a.mount", "/etc/containers/systemd/a.container", "/etc/hostlayer/health.d/a 0755"}
	for _, format := range formats {
		paths = append(paths, format.path)
		f.Add(format.good)
	}
	f.Add("[Service]\nExecStart=-@ \"\" ;\nEnvironment=\\\n[Timer]\nOnCalendar=Mon.. ~ :\n[Mount]\nWhere=/")
	f.Add("#!/bin/sh\nif \\")
	m := newBase(nil)
	f.Fuzz(func(t *testing.T, text string) {
		declared := files{}
		for _, name := range paths {
			declared[name] = text
		}
		problems, err := scene{declared: declared}.run(t, m)
		testkit.Must(t, err)
		for _, p := range problems {
			if p.Severity == problem.Error || p.Line > 1+strings.Count(text, "\n") {
				t.Errorf("got %s", p)
			}
		}
	})
}

func TestTheFirstGotosWithNoLabelAreReported(t *testing.T) {
	var rules strings.Builder
	for i := range 40 {
		fmt.Fprintf(&rules, "GOTO=\"end%d\"\n", i)
	}
	play(t, []scene{{
		name:     "more than are shown",
		declared: files{"/etc/udev/rules.d/a.rules": rules.String()},
		want:     "file-syntax:1 LABEL | file-syntax:2 LABEL | file-syntax:3 LABEL | file-syntax:4 LABEL | file-syntax:5 LABEL",
	}})
}
