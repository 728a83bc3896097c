# Sourced by tests/run and tests/bench, which set `debian`: PROGRAM, then the Debian package that has it.
# shellcheck shell=bash

# A folder under the cache, PROGRAMS that it provides, then its conda-forge packages.
conda=(
    "go go go-nocgo=1.26"
    "kubernetes kube-apiserver,kube-scheduler,kubeadm,kubectl kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34"
    "vault vault vault=1.21"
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

# Debian 12 has only etcd 3.4. 3.5 comes from the unstable suite of the machine's own mirror, with
# package lists of its own, and is unpacked: the system's packages and sources stay as they are.
install_etcd_3_5() {
    local folder=$cache/etcd-3.5 work
    [[ ! -x $folder/bin/etcd ]] || return 0
    if ! have apt-get dpkg; then
        say "to run every test, put etcd and etcdctl 3.5 into $folder/bin"
        return
    fi
    say "unpacking etcd 3.5 into $folder"
    mkdir -p "$cache"
    work=$(mktemp -d "$cache/.etcd.XXXXXX")
    if (cd "$work" && unpack_etcd) && [[ $("$work/usr/bin/etcd" --version) == "etcd Version: 3.5."* ]]; then
        mkdir -p "$folder"
        mv -T "$work/usr/bin" "$folder/bin"
    else
        say "could not get etcd 3.5; put etcd and etcdctl 3.5 into $folder/bin"
    fi
    rm -rf "$work"
}

unpack_etcd() {
    local mirror file
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v -m1 security)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >sources.list
    mkdir -p lists/partial
    local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=/dev/null
        -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update && "${apt[@]}" download etcd-server/sid etcd-client/sid || return
    for file in *.deb; do
        dpkg -x "$file" . || return
    done
}

# Unpacked, so that the machine gets no service that runs containers.
install_containerd() {
    local folder=$cache/containerd work file
    [[ ! -x $folder/bin/containerd ]] && have apt-get dpkg || return 0
    say "unpacking containerd and runc into $folder"
    mkdir -p "$folder"
    work=$(mktemp -d "$cache/.containerd.XXXXXX")
    if (cd "$work" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download containerd runc); then
        for file in "$work"/*.deb; do dpkg -x "$file" "$work"; done
        cp --remove-destination "$work/usr/sbin/runc" "$work/usr/bin"
        mv -T "$work/usr/bin" "$folder/bin"
    fi
    rm -rf "$work"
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
