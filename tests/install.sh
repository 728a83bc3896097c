# Sourced by tests/run and tests/bench, which set `debian`: PROGRAM, then the Debian package that has it.
# shellcheck shell=bash

# A folder under the cache, PROGRAMS that it provides, then its conda-forge packages.
conda=(
    "go go go-nocgo=1.26"
    "kubernetes kube-apiserver,kube-scheduler,kubeadm,kubectl kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34"
)

cache=${XDG_CACHE_HOME:-$HOME/.cache}/certspan

install_from_debian() {
    local entry program package missing=() root=()
    for entry in "${debian[@]}"; do
        read -r program package <<<"$entry"
        have "$program" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || root=(sudo)
    if ! have apt-get "${root[@]}"; then
        say "install these to run every test (Debian's names): ${missing[*]}"
        return
    fi
    say "installing ${missing[*]}"
    # Debian starts a service as it installs it. These two variables ask it not to.
    local apt=("${root[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 RUNLEVEL=1
        apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update || true
    # One at a time, since not every release has every package.
    for package in "${missing[@]}"; do
        "${apt[@]}" install -y --no-install-recommends "$package" >/dev/null ||
            say "could not install $package"
    done
}

install_from_conda_forge() {
    local entry folder programs packages
    for entry in "${conda[@]}"; do
        read -r folder programs packages <<<"$entry"
        # shellcheck disable=SC2086 # Both are lists.
        if PATH=$PATH:$cache/$folder/bin have ${programs//,/ }; then
            continue
        elif ! have micromamba; then
            say "to run every test, install micromamba, or put these on PATH: $programs"
        else
            say "installing $packages into $cache/$folder"
            micromamba create -qy -p "$cache/$folder" --override-channels -c conda-forge $packages ||
                say "could not install $packages"
        fi
    done
}

have() {
    local program
    for program; do
        PATH=$PATH:/usr/sbin:/sbin command -v "$program" >/dev/null || return 1
    done
}

say() {
    echo "$0: $*" >&2
}
