# shellcheck shell=sh
export DEBIAN_FRONTEND=noninteractive

install_packages() {
	# No daemon may start. A policy of the base's own is back afterwards, since the layer leaves this path out.
	rm -f /usr/sbin/policy-rc.d
	printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
	chmod 755 /usr/sbin/policy-rc.d
	earlier=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' 'linux-image-*' 2>/dev/null | sed -n 's/^installed //p')
	apt-get -q -o APT::Update::Error-Mode=any update
	apt-get -q -y --no-install-recommends --no-remove -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=0 \
		-o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io install -- "$@"
}

# Not apt-get, which may keep a metapackage by fetching yet another kernel.
remove_kernels() {
	# shellcheck disable=SC2086
	[ -z "$earlier" ] || dpkg --purge --force-depends -- $earlier
}
