# Runs in the guest of `hostlayer test --boot`, and reports on the second serial port.
here=/sysroot/hostlayer-test
output=/run/hostlayer-test.$$
reported=/run/hostlayer-test.reported

# say NAME COMMAND... sends one line: the name, the exit code and the end of the output.
say() {
	name=$1
	shift
	"$@" >"$output" 2>&1 </dev/null
	code=$?
	printf '\n%s %s %s\n' "$name" "$code" "$(tail -c 32768 "$output" | base64 | tr -d '\n')" >/dev/ttyS1
	return $code
}

journal() { journalctl --boot --quiet --no-pager --output=cat "$@"; }
cause() { journal HOSTLAYER_EVENT=failed | grep .; }
status() { hostlayer-applier status --json 2>/dev/null; }

failed_units() {
	systemctl list-units --plain --no-legend --full --state=failed,auto-restart | while read -r unit _; do
		[ "$unit" != hostlayer-health.service ] || continue
		echo "$unit has failed:"
		journal --lines=15 --unit="$unit" | while IFS= read -r line; do printf '  %s\n' "$line"; done
	done
}

health() {
	systemctl --quiet is-active hostlayer-health.service && return
	cause || journal --lines=15 --unit=hostlayer-health.service | grep . || echo "hostlayer-health.service has not run"
	return 1
}

report() {
	journalctl --sync
	say units failed_units
	say status status
	say health health
	verdict=$?
	: >$reported
	return $verdict
}

# The registry is the test's own, so neither the image's policy nor its proxy applies.
apply() { no_proxy='*' NO_PROXY='*' hostlayer-applier apply --tls-verify=false --policy $here/policy.json "$1"; }

apply_over_network() {
	for _ in 1 2 3 4 5 6 7 8 9 10; do
		if grep -q ' 10\.0\.2\.' /proc/net/fib_trie; then
			apply "$1"
			return
		fi
		sleep 1
	done
	echo "it has no address in QEMU's network, 10.0.2.0/24, which offers DHCP"
	return 1
}

if [ "$1" = stopping ]; then
	journalctl --sync
	if [ ! -e $reported ] && { cause >/dev/null || systemctl --quiet is-failed hostlayer-health.service; }; then
		report
	fi
	say shutdown true
elif ! report; then
	exit
elif [ -e $here/update ]; then
	read -r remote local <$here/update
	rm $here/update
	say network apply_over_network "$remote" || say update apply "$local" || exit
	systemctl reboot
else
	for script in "$here"/scripts/*; do
		[ ! -e "$script" ] || HOME=/root say script "$script"
	done
fi
