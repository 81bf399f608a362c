#!/bin/sh
# Prints whether the kernel can hand packets to the enforcer of NetworkPolicies, and whether that has started its work.
set +e
printf '\n@@policies\n'
read -r release </proc/sys/kernel/osrelease
kernels_own=/lib/modules/$release

may_load_queue() {
  grep -q '/nft_queue\.ko[^ ]*:' "$kernels_own/modules.dep" && ! grep -qsx 1 /proc/sys/kernel/modules_disabled &&
    ! modprobe -nv nft_queue 2>/dev/null | grep -q '^install '
}

if [ -e /sys/module/nft_queue/initstate ]; then
  support=loaded
elif [ ! -f "$kernels_own/modules.dep" ]; then
  # With no modules to look at, only the kernel's configuration tells.
  options=$({ gzip -dc /proc/config.gz || cat "/boot/config-$release"; } 2>/dev/null | grep -E '^CONFIG_(NET|NFT_QUEUE)=')
  case $options in *NFT_QUEUE=y*) support=built-in ;; *NFT_QUEUE=m* | '') support=unknown ;; *) support=lacking ;; esac
elif grep -qs '/nft_queue\.ko' "$kernels_own/modules.builtin"; then
  support=built-in
elif may_load_queue; then
  support=unloaded
else
  support=lacking
fi
echo "kernel $support"

if [ $support != lacking ]; then
  if grep -qs "^ *$queue " /proc/net/netfilter/nfnetlink_queue; then echo "queue read"; else echo "queue unread"; fi
  if [ $support != unloaded ] && tables=$(nft list tables 2>/dev/null); then
    case $tables$NL in *"table inet $table$NL"*) echo "table there" ;; *) echo "table gone" ;; esac
  fi
fi
