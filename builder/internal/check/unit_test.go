package check_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

const runs = "ExecStart=/bin/true\n"

var enabled = []spec.Unit{{Name: "a.service", Enabled: new(true)}}

func TestPrograms(t *testing.T) {
	script := func(key, text string) files {
		return service("ExecStart=/usr/local/bin/job", files{"/usr/local/bin/job " + key: text})
	}
	// The header of an executable for arm64, and for amd64 with one segment that names its loader.
	arm := "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 9) + "\x02\x00\xb7\x00\x01" + strings.Repeat("\x00", 43)
	musl := []byte(strings.Replace(arm, "\xb7", "\x3e", 1) + strings.Repeat("\x00", 56) + "/lib/ld-musl.so\x00")
	musl[32], musl[54], musl[56], musl[64], musl[72], musl[96] = 64, 56, 1, 3, 120, 16
	play(t, []scene{
		{declared: service("ExecStart=/usr/bin/app --token hunter2"), want: "unit-exec-missing:2 the image has no /usr/bin/app"},
		{declared: service("ExecStart=/usr/sbin/true"), want: "unit-exec-missing:2 did you mean /usr/bin/true?"},
		{declared: service("ExecStart=/opt/backpu.sh", files{"/opt/backup.sh 0755": "#!/bin/sh\n"}), want: "unit-exec-missing:2 did you mean /opt/backup.sh?"},
		{declared: service("ExecStart=curl -s"), want: "unit-exec-missing:2 no program curl"},
		{declared: service("ExecStart=/bin/sh /etc/job.sh"), want: "unit-exec-missing:2 /etc/job.sh"},
		{declared: service(`ExecStart="/usr/bin/true hunter2"`), want: "unit-exec-missing:2 one pair of quotes"},
		{declared: service("Type=oneshot\nExecStart=/bin/true ; \\\n /bin/nope\nExecStop=+/bin/gone"), want: "unit-exec-missing:3 /bin/nope | unit-exec-missing:5 /bin/gone"},
		{declared: files{"/home/ann/.config/systemd/user/a.service": "[Service]\nExecStart=/bin/nope"}, want: "unit-exec-missing:2"},
		{declared: service("ExecStart=- /bin/true"), want: "unit-exec-syntax:2 no space"},
		{declared: service(`ExecStart="login -p hunter2"`), want: "unit-exec-syntax:2 one pair of quotes"},
		{declared: service("ExecStart=./run"), want: "unit-exec-syntax:2 absolute path"},
		{declared: service("ExecStart=A=hunter2 /bin/true"), want: "unit-exec-syntax:2 Environment="},
		{declared: service("ExecStart=/bin/sh -c 'echo"), want: "unit-exec-syntax:2 close its quote"},
		{declared: service("ExecStart=/bin/true 1 > /sys/x"), want: "unit-exec-syntax:2 runs no shell"},
		{declared: service("ExecStart=/bin/sh -c 'a $(date +%Y%m)'\nExecStop=/bin/true a%20b"), want: "unit-exec-syntax:2 date format | unit-exec-syntax:3 no specifier %2"},
		{declared: service("ExecStart=/bin/true >/var/log/a\nExecStop=/bin/true 2>> a\nExecReload=/bin/true --name=$(hostname)"), want: "unit-exec-syntax:2 so > is | unit-exec-syntax:3 so 2>> is | unit-exec-syntax:4 so $( is"},
		{name: "no operators", declared: service("ExecStart=/bin/true --evict=a<5% >=2 $$(a) '$(a)' ${A}")},
		{
			name: "a Quadlet's commands", base: files{"/usr/libexec/podman/quadlet 0755": "x"}, want: "unit-exec-missing:6 /bin/nope",
			declared: files{"/etc/containers/systemd/a.container": "[Container]\nImage=a\nUser=app\n[Service]\nExecStartPre=/opt/j\nExecStartPre=/bin/nope", "/opt/j 0700": "#!/bin/sh\n"},
		},
		{name: "percent signs", declared: service("ExecStart=/bin/sh -c 'date +%%F 100% %n'")},
		{declared: service("ExecStart=/usr/bin"), want: "unit-exec-mode:2 not a file"},
		{declared: script("0644", "#!/bin/sh\n"), want: "unit-exec-mode:2 mode 0644"},
		{declared: service("User=nobody\nExecStart=/opt/j", files{"/opt/j 0700": "#!/bin/sh\n"}), want: "unit-exec-mode:3 User=nobody cannot"},
		{declared: script("0755", "#!/bin/sh\r\ntrue\r\n"), want: "script-line-ends:1 CRLF"},
		{declared: service("ExecStart=/bin/sh /etc/j", files{"/etc/j": "true\r\n"}), want: "script-line-ends:1 part of each command"},
		{declared: script("0755", "echo hi\n"), want: "script-shebang:1 does not start with #!"},
		{declared: script("0755", "\n#!/bin/sh\n"), want: "script-shebang:1 very start"},
		{declared: script("0755", "\uFEFF#!/bin/sh\n"), want: "script-shebang:1 byte order mark"},
		{declared: script("0755", "#!bin/sh\n"), want: "script-shebang:1 absolute"},
		{declared: script("0755", "#!/usr/bin/python3 -u\n"), want: "script-interpreter-missing:1 /usr/bin/python3"},
		{declared: script("0755", "#!/usr/bin/env python3\n"), want: "script-interpreter-missing:1 no program python3"},
		{declared: script("0755", "#!/bin/sh\ntrue\nif true; then\n  echo hunter2\n"), want: `script-syntax:3 "fi"`},
		{declared: script("0755", "#!/bin/sh\necho \"hunter2\n"), want: "script-syntax:2 closing quote"},
		{declared: script("0755", arm), want: "program-platform:0 AARCH64"},
		{declared: script("0755", string(musl)), want: "program-platform:0 /lib/ld-musl.so"},
		{declared: files{"/usr/local/bin/tool": "#!/bin/sh\n"}, want: "file-mode:0 cannot be run"},
		{declared: script("0644", "#!/bin/sh\r\n"), noBase: true, want: "unit-exec-mode:2 | script-line-ends:1"},

		{name: "sound", declared: script("0755", "#!/usr/bin/env sh\ncase $1 in a) cat <<E\nit's\nE\nesac\nexit\nit's a payload")},
		{name: "no base", declared: service("User=app\nEnvironmentFile=/etc/x\nExecStart=/bin/nope\n[Unit]\nRequires=b.service"), noBase: true},
		{name: "may fail", declared: service(runs + "ExecStartPre=-/bin/nope")},
		{name: "comes at run time", declared: service("Type=oneshot\nExecStart=/var/lib/app/run\nExecStart=/run/x\nExecStart=/opt/%i/run\nExecStart=/usr/bin/hostlayer-applier gc")},
		{name: "made by a script", declared: service("ExecStartPre=/bin/sh -c 'cp /var/x /etc/app/run'\nExecStart=/etc/app/run")},
		{name: "made executable", declared: service("ExecStartPre=/bin/sh -c 'chmod +x /etc/j'\nExecStart=/etc/j", files{"/etc/j": "#!/bin/sh\n"})},
		{name: "on a mount", declared: service("ExecStart=/data/run", files{etc + "data.mount": "[Mount]\nWhat=/dev/b\nWhere=/data"})},
		{name: "in a root of its own", declared: service("RootImage=/var/a.raw\nExecStart=/bin/nope")},
		{name: "under a condition", declared: service("ExecStart=/bin/nope\n[Unit]\nConditionFileIsExecutable=/bin/nope")},
		{name: "replaced by a drop-in", declared: service("ExecStart=/bin/nope", files{etc + "a.service.d/b.conf": "[Service]\nExecStart=\n" + runs})},
		{name: "the vendor's line", base: files{lib + "a.service": "[Service]\nExecStart=/bin/nope"}, declared: service("ExecStart=/bin/nope")},
		{name: "disabled", declared: service("ExecStart=/bin/nope"), units: []spec.Unit{{Name: "a.service", Enabled: new(false)}}},
		{
			name: "disabled, with a timer", declared: service("ExecStart=/bin/nope", files{etc + "a.timer": "[Timer]\nOnBootSec=1"}),
			units: []spec.Unit{{Name: "a.service", Enabled: new(false)}}, want: "unit-exec-missing:2",
		},
		{name: "operators for a shell", declared: service("Type=oneshot\nExecStart=/bin/sh -c 'a > b'\nExecStart=/bin/true \">\" \\;")},
		{name: "a library of functions", declared: files{"/usr/local/bin/lib.sh": "#!/bin/sh\n", "/usr/local/bin/j 0755": "#!/bin/sh\n. $(dirname $0)/lib.sh\n"}},
		{name: "a script in a volume", declared: service("ExecStart=/bin/true run -v /etc/app:/app:ro a", files{"/etc/app/bin/start 0755": "#!/usr/bin/node\n"})},
		{declared: service("ExecStart=/bin/true run -v /etc:/host a", files{"/etc/app/start 0755": "#!/usr/bin/node\n"}), want: "script-interpreter-missing:1"},
		{name: "a script for a container", declared: files{"/var/lib/app/start 0755": "#!/usr/bin/node\n"}},
	})
}

func TestUnitText(t *testing.T) {
	newer := func(keys string) files {
		return files{"/usr/lib64/systemd/libsystemd-core-300-1.so": "\x00Unit.After\x00" + keys + "\x00"}
	}
	play(t, []scene{
		{declared: service("ExecStrat=/bin/true"), want: "unit-key-unknown:2 did you mean ExecStart=?"},
		{declared: service("execstart=/bin/true"), noBase: true, want: "unit-key-unknown:2 did you mean ExecStart=?"},
		{declared: service(runs + "After=b.service"), noBase: true, want: "unit-key-unknown:3 move it to [Unit]"},
		{declared: service(runs + "Frobnicate=yes"), want: "unit-key-unknown:3 remove it"},
		{declared: service(runs + "hunter2=="), want: "unit-key-unknown:3 no such key"},
		{declared: files{etc + "a.service": "[Servce]\n" + runs}, want: "unit-section-unknown:1 did you mean [Service]?"},
		{declared: service(runs + "[Timer]\nOnBootSec=1"), want: "unit-section-unknown:3 takes [Service]"},
		{declared: service(runs + "  --password hunter2"), want: "unit-syntax:3 backslash"},
		{declared: files{etc + "chronyd.service.d/a.conf": "Nice=1\n"}, want: "unit-syntax:1 before the first section"},
		{declared: service(runs + "[Install] # on"), want: "unit-syntax:3 refuses the file"},
		{declared: files{etc + "service.d/a.conf": "[Service]\nRestart=allways"}, want: "unit-value:2 did you mean always?"},
		{declared: service(runs + "Type=oneshot # once"), want: "unit-value:3 comment"},
		{declared: service(runs + "Restart=yes"), noBase: true, want: "unit-value:3 write one of"},
		{declared: service(runs + "RemainAfterExit=ture\nRestartSec=5 secs\nUMask=rw"), want: "unit-value:3 true? | unit-value:4 time span | unit-value:5 octal"},
		{declared: service(runs + "LimitNOFILE=unlimited\nCPUQuota=50\nMemoryMax=2Gi\nMemoryHigh=1.5G\nMemoryLow=5%"), want: "unit-value:3 infinity | unit-value:4 50% | unit-value:5 2G"},
		{declared: service(runs+"EnvironmentFile=-/etc/a", files{"/etc/a": "A=b\nexport C=hunter2"}), want: "file-syntax:2 remove export"},
		{declared: service(runs + "Environment=A=two hunter2"), want: "unit-value:3 NAME=value"},
		{declared: service(runs + "[Unit]\nAfter=network\nWants=a.service,b.service\nConditionPathExists=etc/x"), want: "unit-value:4 | unit-value:5 | unit-value:6 absolute"},
		{declared: files{etc + "chronyd.timer": "[Timer]\nOnCalendar=every day"}, want: "unit-calendar:2 daily"},
		{declared: files{etc + "a.service": "\xff\xfe[\x00S\x00"}, want: "file-encoding:0 UTF-16"},

		{name: "as saved on Windows", declared: files{etc + "a.service": "\uFEFF[Service]\r\nType=oneshot\r\nExecStart=/bin/true \\\r\n# c\r\n -v\r\n"}},
		{name: "extensions", declared: service(runs + "X-Mine=1\nStandardOutput=append:/var/log/a\nEnvironment=\"A=b c\" D=\n[X-Tool]\nany thing")},
		{name: "no base to ask", declared: service(runs + "Frobnicate=yes\nType=futuristic"), noBase: true},
		{name: "a newer systemd has it", base: newer("Service.ExecStartX"), declared: service(runs + "ExecStartX=1\nType=futuristic")},
		{name: "a newer systemd lacks it", base: newer("Service.FrobnicateX"), declared: service(runs + "Frobnicate=1"), want: "unit-key-unknown:3"},
		{name: "a newer systemd does not tell", base: files{"/usr/lib64/systemd/libsystemd-core-300.so": "x"}, declared: service(runs + "Frobnicate=1")},
		{name: "the distribution's own key", base: files{lib + "b.service": "[Service]\nFrobnicate=1"}, declared: service(runs + "Frobnicate=2")},
	})
}

func TestUnitsAsAWhole(t *testing.T) {
	mount := func(name, where string) files { return files{etc + name: "[Mount]\nWhat=/dev/b\nWhere=" + where} }
	play(t, []scene{
		{declared: service("Nice=1"), want: "unit-invalid:0 no ExecStart="},
		{declared: files{etc + "chronyd.service.d/a.conf": "[Service]\n" + runs}, want: "unit-invalid:2 empty ExecStart="},
		{declared: service(runs + "Type=oneshot\nRestart=always"), want: "unit-invalid:4 Restart=always"},
		{declared: files{etc + "chronyd.timer": "[Timer]\nPersistent=yes"}, want: "unit-invalid:0 OnCalendar="},
		{declared: files{etc + "a.socket": "[Socket]\nAccept=yes"}, want: "unit-invalid:0 ListenStream= | unit-dependency-missing:0 a@.service"},
		{declared: files{etc + "chrony.timer": "[Timer]\nOnBootSec=1"}, want: "unit-dependency-missing:0 did you mean chronyd.service?"},
		{declared: service(runs + "User=app\nSupplementaryGroups=wheel whell"), want: "unit-user-missing:3 passwd.users | unit-user-missing:4 did you mean wheel?"},
		{declared: service(runs + "EnvironmentFile=/etc/app.env\nWorkingDirectory=/opt/app"), want: "unit-file-missing:3 =-/etc/app.env | unit-file-missing:4 /opt/app"},
		{declared: service(runs + "[Install]\nWantedBy=multiuser.target"), noBase: true, want: "unit-dependency-missing:4 did you mean multi-user.target?"},
		{declared: service(runs + "[Install]\nWantedBy=app.target"), units: enabled, want: "unit-dependency-missing:4 nothing starts"},
		{declared: service(runs + "[Unit]\nAfter=network-online.service\nRequires=db.service"), want: "unit-dependency-missing:4 network-online.target? | unit-dependency-missing:5 db.service"},
		{declared: files{etc + "crony.service.d/a.conf": "[Service]\nNice=1"}, want: "unit-drop-in-unused:0 chronyd.service?"},
		{declared: mount("var-my-data.mount", "/var/my-data"), want: `unit-mount-path:3 name it var-my\x2ddata.mount`},
		{declared: mount("opt-a.mount", "/opt/a"), base: files{"/opt": "-> var/opt"}, want: "unit-mount-path:3 var-opt-a.mount"},
		{declared: files{etc + "file.swap": "[Swap]\nWhat=/var/file"}, want: "unit-mount-path:2 var-file.swap"},
		{declared: files{"/etc/containers/systemd/a.container": "[Container]\nImage=a"}, want: "quadlet-no-podman:0 add podman"},
		{declared: files{"/etc/containers/systemd/a.container": "[Container]\nImage=a\nPublishPorts=80\nNewKey=1\n[Service]\nRestrat=no"}, noBase: true, want: "unit-key-unknown:3 PublishPort= | unit-key-unknown:6 Restart="},
		{declared: files{"/etc/containers/systemd/a.container": "[Container]\nExec=a"}, noBase: true, want: "unit-invalid:0 Image="},

		{declared: service(runs + "EnvironmentFile=/etc/a B=hunter2"), want: "unit-file-missing:3 one path"},
		{declared: service(runs + "[Unit]\nAfter=db.container"), want: "unit-value:4 whole names"},

		{name: "one Quadlet needs another", declared: files{"/etc/containers/systemd/a.container": "[Unit]\nRequires=db.container\nAfter=db.container a.network\n[Container]\nImage=a"}, noBase: true},
		{name: "a build takes the host's variable", declared: files{"/etc/containers/systemd/a.build": "[Build]\nImageTag=a\nEnvironment=A"}, noBase: true},
		{name: "an extension's unit", declared: service(runs+"[Unit]\nRequires=docker.service", files{"/etc/extensions/docker.raw": "x"})},
		{name: "a mount", declared: mount(`var-my\x2ddata.mount`, "/var/my-data/")},
		{name: "optional units", declared: service(runs + "[Unit]\nAfter=db.service\nWants=db.service\nRequires=dev-sda.device var-x.mount\n[Install]\nWantedBy=app.target timers.target"), units: enabled},
		{name: "the MCO's units and files", declared: service(runs + "EnvironmentFile=/etc/mco/proxy.env\n[Unit]\nRequires=kubelet.service"), mco: true},
		{
			name: "a Quadlet's service", base: files{"/usr/libexec/podman/quadlet 0755": "x"},
			declared: service(runs+"[Unit]\nRequires=db.service db-volume.service", files{"/etc/containers/systemd/db.container": "[Container]\nImage=a", "/etc/containers/systemd/db.volume": "[Volume]\nLabel=a"}),
		},
		{name: "a declared user", declared: service(runs + "User=app\nGroup=app"), users: []spec.User{{Name: "app"}}},
		{name: "a user of sysusers", declared: service(runs+"User=app", files{"/etc/sysusers.d/a.conf": "u app - \"An app\"\n"})},
		{name: "a dynamic user", declared: service(runs + "User=app\nDynamicUser=yes")},
		{name: "a user of a directory", declared: service(runs + "User=app"), base: files{"/etc/nsswitch.conf": "passwd: files [NOTFOUND=continue] ldap\n"}},
		{name: "a secret of the seed", declared: service(runs + "EnvironmentFile=/etc/credstore/app\nEnvironmentFile=-/etc/b")},
	})
}

func TestAHugeUnitIsReadOnlyLineByLine(t *testing.T) {
	play(t, []scene{
		{declared: service("Nicee=1\n" + strings.Repeat("ExecStartPre=/bin/nope\n", 40000)), want: "unit-key-unknown:2"},
		{declared: service("Nicee=1\nExecStartPre=" + strings.Repeat("/bin/nope ; ", 40000)), want: "unit-key-unknown:2"},
	})
}

func TestTheBaseIsReadOnlyWhereItMustTell(t *testing.T) {
	const library = "/usr/lib64/systemd/libsystemd-core-257.so"
	m := newBase(files{library: "x", "/usr/sbin/sshd 0755": "x"})
	problems, err := scene{declared: service("ExecStrat=/bin/true", files{"/etc/ssh/sshd_config.d/a.conf": "PermitRootLogn no\n"})}.run(t, m)
	if err != nil || len(problems) != 2 || m.read[library] || m.read["/usr/sbin/sshd"] {
		t.Errorf("got %v and %v, and read %v", problems, err, m.read)
	}
	m.err = syscall.EIO
	if _, err := (scene{declared: service(runs + "User=app")}).run(t, m); !errors.Is(err, syscall.EIO) {
		t.Errorf("with an unreadable base: %v", err)
	}
}

// timesOf has systemd-analyze and the check judge each value of a timer's key.
func timesOf(t *testing.T, verb, key string, values []string) {
	analyze, m := testkit.NeedProgram(t, "systemd-analyze"), newBase(nil)
	good := 0
	for _, value := range values {
		problems, err := scene{declared: files{etc + "chronyd.timer": "[Timer]\n" + key + "=" + value}}.run(t, m)
		testkit.Must(t, err)
		if valid := testkit.Run(t, analyze, verb, "--", value).Code == 0; valid != (len(problems) == 0) {
			t.Errorf("%q: systemd takes it: %v; got %v", value, valid, problems)
		} else if valid {
			good++
		}
	}
	if good < len(values)/5 || good == len(values) {
		t.Errorf("%d of %d values are valid", good, len(values))
	}
}

func TestTimesAgreeWithSystemd(t *testing.T) {
	events := strings.Split("daily,Weekly UTC,semiannually,@1700000000,every day,0 3 * * *,3am,15min,03:00 PM,Monday,daily 03:00,midnight,12", ",")
	r := rand.New(rand.NewPCG(1, 0))
	pick := func(options string) string {
		all := strings.Split(options, "|")
		return all[r.IntN(len(all))]
	}
	for range 80 {
		events = append(events, strings.Join(strings.Fields(fmt.Sprint(
			pick("|||Mon|mon..fri|Sat,Sun|Wed-Fri,|Thursday|Thurs"), " ",
			pick("|||*-*-*|*-*-1/2|2030-01,07-01|*-02~03|12-25|*-*-1..7|*-13-01|*-*"), " ",
			pick("03:00|3:0:30.5|*:0/15|8..17:00|*:*:*|0,12:30|00/6:00|24:00|*:*/5|3:60"), " ", pick("|||UTC"))), " "))
	}
	timesOf(t, "calendar", "OnCalendar", events)
	timesOf(t, "timespan", "OnBootSec", strings.Split("5,1.5h,1h 30min,1h30m,2 weeks,infinity,10ms,1M,5 mins,5S,-1,1:30,soon,1hr,3 secs", ","))
}
