#!/bin/bash
# Debian systems in folders, for the checks. It is sourced, not run.
# shellcheck source=contrib/packaging/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# shellcheck disable=SC2034 # the checks use it
readonly SLURM_PACKAGES=(munge slurm-client slurmctld slurmd iproute2 procps)
system='' # the folder that `inside` enters
mounts=() # more arguments for bwrap

((EUID == 0)) || die "run this as root"
hash debootstrap bwrap || die "install them: apt install debootstrap bubblewrap"
mkdir -p "$SYSTEMS"

# Mounts and processes are in namespaces of the command's own, so that none outlives it.
inside() {
    bwrap --bind "$system" / --proc /proc --bind /sys /sys --dev /dev \
        --perms 1777 --tmpfs /dev/shm "${mounts[@]}" \
        --unshare-pid --die-with-parent --chdir / \
        --setenv PATH /usr/sbin:/usr/bin --setenv HOME /root --setenv LC_ALL C.UTF-8 \
        --unsetenv TMPDIR --unsetenv LD_LIBRARY_PATH --unsetenv PYTHONPATH \
        -- env --default-signal "$@"
}

as_user() {
    inside prlimit --nproc=1000 setpriv --reuid=user --regid=user --init-groups \
        env --chdir=/home/user HOME=/home/user USER=user LOGNAME=user "$@"
}

apt_get() {
    quietly inside env DEBIAN_FRONTEND=noninteractive apt-get --yes --no-install-recommends "$@"
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep . ||
        die "apt knows no mirror of Debian; run apt-get update"
}

# Gives the system this machine's way to reach its registries.
share_configuration() {
    local file
    for file in /etc/{hosts,resolv.conf,pip.conf,ssl/certs/ca-certificates.crt} \
        /root/.config/pip/pip.conf; do
        [[ ! -f $file ]] || install -D -m 644 "$file" "$system$file"
    done
    apt-config dump | sed -nE '/^Acquire::(https?::|Check-)/p' >"$system/etc/apt/apt.conf.d/host"
}

# usage: make_system RELEASE FOLDER
# Makes the folder a minimal Debian, unless it is one already. The untouched original is kept.
make_system() {
    local original=$SYSTEMS/$1 mirror
    if [[ ! -d $original ]]; then
        mirror=$(debian_mirror)
        rm -rf --one-file-system "$original.partial"
        quietly unshare --mount debootstrap --variant=minbase "$1" "$original.partial" "$mirror"
        mv "$original.partial" "$original"
    fi
    system=$2
    if [[ ! -f $system/usr/sbin/policy-rc.d ]]; then
        cp --archive --no-target-directory "$original" "$system"
        inside useradd --create-home user
        echo force-unsafe-io >"$system/etc/dpkg/dpkg.cfg.d/no-sync"
        printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$system/usr/sbin/policy-rc.d"
    fi
    share_configuration
    apt_get update
}
