# shellcheck shell=sh

install_packages() {
	dnf -y --setopt=install_weak_deps=False --setopt=strict=True install "$@"
}

# The arguments are kernel images. Their modules go with them, as packages that depend on them.
remove_kernels() {
	for image; do
		if owners=$(rpm -qf --qf '%{NAME}-%{VERSION}-%{RELEASE}.%{ARCH}\n' "$image" 2>/dev/null); then
			# shellcheck disable=SC2086
			dnf -y --setopt=protect_running_kernel=False --setopt=protected_packages= --setopt=clean_requirements_on_remove=False remove $owners
		fi
	done
}
