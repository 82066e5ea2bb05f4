#!/bin/bash
# Boots a Debian host in QEMU and updates it once. `make demo-vm` runs this.
set -euo pipefail
[ $# = 3 ] || { echo "usage: $0 PROGRAMS BASE MACHINE" >&2; exit 2; }
examples=$(realpath "$(dirname "$0")/..")
PATH=$(realpath "$1"):$PATH:/usr/sbin:/sbin
base=$2
machine=$(realpath "$3")
ssh_port=${DEMO_SSH_PORT:-2222}
sudo=()
[ "$(id -u)" = 0 ] || sudo=(sudo)

work=$(mktemp -d /var/tmp/hostlayer-demo.XXXXXX)
cd "$work"
finish() {
	local code=$?
	if [ $code != 0 ] && [ -e console.log ]; then
		printf '\nThe end of the console:\n' && tail -n 30 console.log
	fi
	jobs -p | xargs -r kill 2>/dev/null || true
	wait
	rm -rf "$work"
}
trap finish EXIT

step() { printf '\n== %s\n' "$1"; }
show() { echo "\$ $*" && "$@"; }
ssh_vm() { ssh -F ssh_config "$@"; }
in_vm() { echo "vm# $1" && ssh_vm -n vm "$1"; }

# await PID COMMAND... repeats a command until it succeeds, while the process lives.
await() {
	local limit=$((SECONDS + 1200))
	until "${@:2}" >/dev/null 2>&1; do
		if ! kill -0 "$1" 2>/dev/null || [ $SECONDS -gt $limit ]; then
			echo "Gave up waiting for: ${*:2}" >&2
			return 1
		fi
		sleep 3
	done
}

# await_boot ID waits for the end of a boot that has another ID.
await_boot() {
	await "$vm" ssh_vm -n vm "! grep -qx '$1' /proc/sys/kernel/random/boot_id"
	in_vm "systemctl is-system-running --wait"
}

step "Start a registry on loopback"
cat >registry.yml <<EOF
version: 0.1
storage: {filesystem: {rootdirectory: "$work/registry"}}
http: {addr: "127.0.0.1:0"}
EOF
docker-registry serve registry.yml >registry.log 2>&1 &
await $! grep -q 'listening on' registry.log
port=$(sed -n 's/.*listening on 127.0.0.1:\([0-9]*\).*/\1/p' registry.log)
image=127.0.0.1:$port/demo:latest

step "Build an image from the example configs, and one for the network and an SSH key"
ssh-keygen -q -t ed25519 -N '' -C demo -f key
cp -r "$examples/configs" "$examples/hostlayer.yaml" .
cp "$examples/vm/10-access.bu" key.pub configs
show hostlayer build --tls-verify=false --base "$base" --to "$image"

step "Install it in a disk image, which takes root"
arguments=$("$machine" kargs)
show "${sudo[@]}" "$(command -v hostlayer-applier)" install --tls-verify=false --disk disk.img --karg "$arguments" "$image"
"${sudo[@]}" chown "$(id -u)" disk.img

step "Boot it. That takes a few minutes without KVM; the console is $work/console.log"
"$machine" run "$ssh_port" &
vm=$!
cat >ssh_config <<EOF
Host vm
  HostName 127.0.0.1
  Port $ssh_port
  User root
  IdentityFile $work/key
  IdentitiesOnly yes
  UserKnownHostsFile $work/known_hosts
  StrictHostKeyChecking accept-new
  BatchMode yes
  ConnectTimeout 20
  ServerAliveInterval 30
  LogLevel ERROR
EOF
# If the port is taken, QEMU ends before the console says anything.
await $vm grep -q 'hostlayer-init: booting' console.log
await_boot none
in_vm "grep 'release one' /etc/motd && hostlayer-applier status"

step "Change a config, build again, and stage the update on the host"
show sed -i 's/one/two/' configs/motd/etc/motd
show hostlayer build --tls-verify=false --base "$base" --to "$image"
# The guest finds this machine's loopback at 10.0.2.2.
in_vm "hostlayer-applier apply --tls-verify=false 10.0.2.2:$port/demo:latest"

step "Reboot into it"
boot=$(ssh_vm -n vm cat /proc/sys/kernel/random/boot_id)
# The reboot may cut the connection.
in_vm "systemctl reboot" || [ $? = 255 ]
await_boot "$boot"
in_vm "grep 'release two' /etc/motd && hostlayer-applier status"

if [ -t 0 ]; then
	step "Log in. Try 'hostlayer-applier rollback' and 'systemctl reboot'"
	ssh_vm vm || true
	read -rp "Log in again with 'ssh -F $work/ssh_config vm', or press Enter to remove the VM. "
else
	step "Done. On a terminal, the demo would now log you in"
fi
