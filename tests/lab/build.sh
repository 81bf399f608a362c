# shellcheck shell=bash
# Builds what the lab serves, once. Part of `lab`.

SUITE=trixie
BOOT_PACKAGES=systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps,curl,ca-certificates,kmod,mount,apt
REPO_PACKAGES="haproxy keepalived iptables nftables conntrack nfs-common open-iscsi e2fsprogs xfsprogs cifs-utils udev fish zsh htop containerd"
REPO_PACKAGES+=" firewalld ufw nfs-kernel-server tgt age systemd-resolved"

# The archive that this machine's apt already uses, where that is Debian's.
debian_mirror() {
  # shellcheck disable=SC2016
  { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u && echo http://deb.debian.org/debian; } | sed -n 1p
}

build_host_image() {
  local root=$LAB/rootfs
  ssh-keygen -q -t ed25519 -N '' -f "$LAB/id"
  # shellcheck disable=SC2016
  mmdebstrap --quiet --variant=apt --include=$BOOT_PACKAGES \
    --customize-hook="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get install -qq --download-only $REPO_PACKAGES" \
    --customize-hook="mkdir -p $LAB/www/apt && cp \"\$1\"/var/cache/apt/archives/*.deb $LAB/www/apt" \
    $SUITE "$root" "$(debian_mirror)"
  (cd "$LAB/www/apt" && apt-ftparchive packages . >Packages && apt-ftparchive release . >../Release && mv ../Release .)
  admit_operator "$root"
  fence_in "$root"
}

admit_operator() {
  local root=$1
  echo "deb [trusted=yes] http://$NET.1:8080/apt ./" >"$root/etc/apt/sources.list"
  chroot "$root" useradd -m -s /bin/bash ops
  echo 'ops ALL=(ALL) NOPASSWD:ALL' >"$root/etc/sudoers.d/ops"
  for home in home/ops root; do install -D -m 600 "$LAB/id.pub" "$root/$home/.ssh/authorized_keys"; done
  chroot "$root" chown -R ops: /home/ops
}

# The kernel is the real machine's: hosts apply only the per-namespace net.* settings.
fence_in() {
  local root=$1
  mkdir -p "$root/etc/systemd/system/systemd-sysctl.service.d"
  printf '[Service]\nExecStart=\nExecStart=/usr/lib/systemd/systemd-sysctl --prefix=/net\n' \
    >"$root/etc/systemd/system/systemd-sysctl.service.d/lab.conf"
  chroot "$root" systemctl -q mask systemd-binfmt.service systemd-modules-load.service getty.target \
    console-getty.service apt-daily.timer apt-daily-upgrade.timer fstrim.timer systemd-pstore.service \
    sys-kernel-debug.mount sys-kernel-tracing.mount systemd-udevd.service systemd-udev-trigger.service \
    systemd-udevd-kernel.socket systemd-udevd-control.socket e2scrub_all.timer e2scrub_reap.service xfs_scrub_all.timer
}

# serve_runtime USR CONTAINERD RUNC CNI_PLUGINS: Debian's programs, under upstream's asset names and checksum formats.
serve_runtime() {
  local from=$1 gh=$LAB/www/github.com dir name
  dir=$gh/containerd/containerd/releases/download/v$2 && mkdir -p "$dir"
  tar -C "$from" -czf "$dir/containerd-$2-linux-amd64.tar.gz" bin/{containerd,containerd-shim-runc-v2,ctr}
  ln -f "$dir"/containerd{,-static}-"$2"-linux-amd64.tar.gz
  (cd "$dir" && for name in *.tar.gz; do sha256sum "$name" >"$name.sha256sum"; done)
  dir=$gh/opencontainers/runc/releases/download/v$3 && mkdir -p "$dir"
  cp "$(find "$from" -type f -name runc -perm -u+x -print -quit)" "$dir/runc.amd64"
  (cd "$dir" && sha256sum runc.amd64 >runc.sha256sum)
  dir=$gh/containernetworking/plugins/releases/download/v$4 && mkdir -p "$dir"
  name=cni-plugins-linux-amd64-v$4.tgz
  tar -C "$from/lib/cni" -czf "$dir/$name" .
  (cd "$dir" && sha256sum "$name" >"$name.sha256")
}

# containerd 2 is only in Debian testing, which moves. It is served under its own version, and under the lab inventory's.
build_runtime_mirror() {
  local packages=containerd,runc,containernetworking-plugins own named
  mmdebstrap --quiet --variant=extract --include=$packages $SUITE "$LAB/runtime" "$(debian_mirror)"
  serve_runtime "$LAB/runtime/usr" 1.7.24 1.1.15 1.1.1
  # Testing's index expires in a week, so mmdebstrap gets this machine's own setting for that.
  # shellcheck disable=SC2016
  mmdebstrap --quiet --variant=extract --include=$packages --aptopt="$(apt-config dump Acquire::Check-Valid-Until)" \
    --extract-hook='ls "$1/var/cache/apt/archives" >"$1/debs"' forky "$LAB/runtime2" "$(debian_mirror)"
  mapfile -t own < <(for name in ${packages//,/ }; do sed -En "s/^${name}_([0-9.]+).*/\1/p" "$LAB/runtime2/debs"; done)
  mapfile -t named < <(sed -En 's/^  (containerd|runc|cni_plugins): //p' "$HERE/../../inventories/lab.yaml")
  serve_runtime "$LAB/runtime2/usr" "${own[@]}"
  [[ ${own[*]} == "${named[*]}" ]] || serve_runtime "$LAB/runtime2/usr" "${named[@]}"
}

# download URL CHECKSUM_URL FILE
download() {
  curl -fsSL --create-dirs -o "$3" "$1"
  echo "$(curl -fsSL "$2" | cut -c 1-64)  $3" | sha256sum --quiet -c
}

fetch_kubernetes() {
  local version=$1 bin=$2/bin name url
  if command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$2" -c conda-forge coredns=1.8.4 kubernetes-{server,node,client}="$version"
    return
  fi
  for name in kubeadm kubelet kubectl kube-{apiserver,controller-manager,scheduler,proxy}; do
    url=https://dl.k8s.io/release/v$version/bin/linux/amd64/$name
    download "$url" "$url.sha256" "$bin/$name"
    chmod +x "$bin/$name"
  done
  url=https://github.com/coredns/coredns/releases/download/v1.8.4/coredns_1.8.4_linux_amd64.tgz
  download $url $url.sha256 "$2/coredns.tgz"
  tar -C "$bin" -xzf "$2/coredns.tgz"
}

build_kubernetes() {
  local version=$1 prefix=$LAB/k8s-$1 dir=$LAB/www/dl.k8s.io/release/v$1/bin/linux/amd64 name
  fetch_kubernetes "$version" "$prefix"
  mkdir -p "$dir"
  for name in kubeadm kubelet kubectl; do
    cp "$prefix/bin/$name" "$dir"
    sha256sum <"$dir/$name" | cut -c 1-64 | tr -d '\n' >"$dir/$name.sha256"
  done
  python3 "$HERE/pack-images.py" "$prefix/bin" "$LAB/base" "$LAB/pause" "$LAB/images-$version.tar" >"$LAB/images-$version.txt"
}

# A real Helm, under the name of a release that kbs pins.
build_helm() {
  local version=$1 name dir=$LAB/www/get.helm.sh
  name=helm-v$version-linux-amd64.tar.gz
  [[ -s $dir/$name.sha256sum ]] && return
  mkdir -p "$dir"
  if command -v micromamba >/dev/null; then
    [[ -x $LAB/helm/bin/helm ]] || micromamba create -y -q -p "$LAB/helm" -c conda-forge "kubernetes-helm=${version%%.*}"
    tar -C "$LAB/helm" --transform 's,^bin,linux-amd64,' -chzf "$dir/$name" bin/helm
  else
    download "https://get.helm.sh/$name" "https://get.helm.sh/$name.sha256sum" "$dir/$name"
  fi
  (cd "$dir" && sha256sum "$name" >"$name.sha256sum")
}

# What tests/lab/services runs: an S3 server and an OpenID provider, and the programs that check on them.
build_services() {
  micromamba create -y -q -p "$LAB/services" -c conda-forge seaweedfs rclone age nodejs=22
  PATH=$LAB/services/bin:$PATH npm install --silent --ignore-scripts --prefix "$LAB/services" oidc-provider@9
}

build() {
  local recipe version
  recipe=$(cat "$HERE"/{build.sh,build-rpm.sh,vm.sh,pack-images.py,pause.c} | sha256sum)
  if [[ ! -f $LAB/built || $(<"$LAB/built") != "$recipe" ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends mmdebstrap debian-archive-keyring \
      apt-utils runc iproute2 openssh-client docker-registry skopeo gcc libc6-dev curl openssl tinyproxy-bin >/dev/null
    stop
    rm -rf --one-file-system "$LAB" && mkdir -p "$LAB"
    build_host_image
    build_runtime_mirror
    mmdebstrap --quiet --variant=extract --include=etcd-server,etcd-client,iptables,nftables,conntrack,busybox-static \
      $SUITE "$LAB/base" "$(debian_mirror)"
    gcc -Os -static -o "$LAB/pause" "$HERE/pause.c"
    echo "$recipe" >"$LAB/built"
  fi
  for version in "${@:-1.34.3}"; do
    case $version in
      dnf | zypper) [[ -d $LAB/rootfs-$version ]] || build_rpm_image "$version" ;;
      services) [[ -d $LAB/services/node_modules/oidc-provider ]] || build_services ;;
      vm) [[ -f $LAB/vm/root.img ]] || build_vm_image ;;
      *) [[ -s $LAB/images-$version.txt ]] || build_kubernetes "$version" ;;
    esac
  done
  # That of kbs 0.1, and today's.
  build_helm 4.3.0
  build_helm "$(sed -En 's/^pub const HELM: .*new\(([0-9]+), ([0-9]+), ([0-9]+)\).*/\1.\2.\3/p' "$HERE/../../src/artifacts/versions.rs")"
}
