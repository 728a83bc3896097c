# shellcheck shell=sh
# The first process of a machine, in its new namespaces and in the lab's folder. It ends as systemd.
# HOME_OF is the machine's own folder, CERTSPAN the binary, and PROGRAMS folders of servers.
set -e
[ $$ = 1 ]
mount --make-rprivate /
lab=$PWD
cd "$HOME_OF"
mkdir -p etc work/etc libexec work/libexec var/lib/root var/log var/tmp
cp /etc/hosts /etc/resolv.conf /etc/nsswitch.conf etc
mount -t overlay own -o "lowerdir=/etc,upperdir=$PWD/etc,workdir=$PWD/work/etc" /etc
mount -t overlay own -o "lowerdir=/usr/libexec,upperdir=$PWD/libexec,workdir=$PWD/work/libexec" /usr/libexec
for folder in lib log tmp; do mount --bind "var/$folder" "/var/$folder"; done
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/sys /run/dev

mount -t tmpfs -o mode=755 none /run/dev
for device in null zero full random urandom tty kmsg; do cp -a "/dev/$device" /run/dev; done
mkdir -m 1777 /run/dev/shm /run/dev/pts
ln -s /proc/self/fd /run/dev/fd
mount --move /run/dev /dev
mount -t devpts -o newinstance none /dev/pts
ln -s pts/ptmx /dev/ptmx

mount -t sysfs -o ro none /run/sys
mount --move /run/sys /sys
mount -t tmpfs -o mode=755 none /sys/fs/cgroup
for names in $(cut -d: -f2 /proc/self/cgroup); do
    mkdir "/sys/fs/cgroup/${names#name=}"
    case $names in name=*) options=none,$names ;; *) options=$names ;; esac
    mount -t cgroup -o "$options" none "/sys/fs/cgroup/${names#name=}"
done
mount -o remount,ro /sys/fs/cgroup

# systemd and the kubelet would change settings of the whole kernel. The kubelet reads ours instead.
mount --bind -o ro /proc/sys /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 net/ipv4/ip_forward=1; do
    file=/run/sysctl.$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

# Bound in, since their own folders may be closed to other users.
mount -t tmpfs -o mode=755 none /usr/local/sbin
(IFS=:; for folder in $PROGRAMS; do find "$folder" -maxdepth 1 \( -name 'etcd*' -o -name 'kube*' -o -name 'containerd*' -o -name ctr -o -name runc \); done; echo "$CERTSPAN") |
    while read -r program; do
        [ -e "/usr/local/sbin/${program##*/}" ] || touch "/usr/local/sbin/${program##*/}"
        mount --bind -o ro "$program" "/usr/local/sbin/${program##*/}"
    done

hostname >/etc/hostname
hostname | md5sum | cut -c1-32 >/etc/machine-id
sed -i 's#:/root:#:/var/lib/root:#' /etc/passwd
rm -rf /etc/systemd/system /etc/default/etcd /etc/kubernetes
mkdir -p /etc/systemd/system/service.d
cd /etc/systemd/system
echo '[Unit]' >machine.target
echo '[Unit]' >sysinit.target
echo '[Unit]' >basic.target
printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nStandardOutput=append:/var/log/%%N.log\nStandardError=inherit\nTimeoutStopSec=1\n' >service.d/log.conf
cat >sshd.service <<UNIT
[Service]
Type=notify
ExecStart=/usr/sbin/sshd -D -f /dev/null -h $lab/host.key -o PidFile=none -o StrictModes=no -o AuthorizedKeysFile=$lab/user.key.pub -o SetEnv=TMPDIR=/var/tmp
UNIT
mount --make-rshared /
cd /
exec env -i container=certspan-tests SYSTEMD_UNIT_PATH=/etc/systemd/system /lib/systemd/systemd --unit=machine.target --log-target=null --show-status=no
