#!/usr/bin/env bash
# The life of one node: node.sh DIR CGROUP NAME ADDRESS POD_RANGE
#
# A kubelet takes the machine for its own, so this first fences it in. The node
# gets cgroups under the caller's, its own network, mount, process, host name, IPC
# and cgroup namespaces, and plain files in place of the global sysctls.
set -euo pipefail
dir=$1 cgroup=$2 name=$3 address=$4 pods=$5
unset HTTP_PROXY HTTPS_PROXY

# mounted prints the mount point and the options of each cgroup v1 hierarchy.
mounted() { awk '$3 == "cgroup" { print $2, $4 }' /proc/self/mounts; }

join_v1() {
  while IFS=: read -r _ controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}$path
    [[ -n $controllers ]] || parent=/sys/fs/cgroup/unified$path
    [[ -e $parent/cgroup.procs ]] || continue
    mkdir "$parent/$cgroup"
    if [[ $controllers == cpuset ]]; then
      cat "$parent/cpuset.cpus" >"$parent/$cgroup/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/$cgroup/cpuset.mems"
    fi
    echo $$ >"$parent/$cgroup/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
}

mount_v1() {
  hierarchies=$(mounted)
  mount -t sysfs none /sys
  mount -t tmpfs none /sys/fs/cgroup
  while read -r point options; do
    mkdir -p "$point"
    mount -t cgroup -o "$(sed 's/,release_agent=[^,]*//' <<<"$options")" cgroup "$point"
  done <<<"$hierarchies"
}

# The lab has moved the processes of the caller's cgroup to a leaf, and the node goes beside that.
join_v2() {
  path=$(sed -n 's/^0:://p' /proc/self/cgroup)
  parent=/sys/fs/cgroup${path%/*.caller}
  mkdir "$parent/$cgroup"
  echo $$ >"$parent/$cgroup/cgroup.procs"
}

# This must run in the node's cgroup namespace. In the machine's, the mount would reset options such as nsdelegate for everybody.
mount_v2() {
  mount -t sysfs none /sys
  mount -t cgroup2 none /sys/fs/cgroup
  # The node's cgroup can give its controllers to pods only if it has no process of its own.
  mkdir /sys/fs/cgroup/daemons
  echo $$ >/sys/fs/cgroup/daemons/cgroup.procs
}

version=v1
[[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || version=v2

if (($$ != 1)); then
  exec nsenter --net="/run/netns/$name" unshare --mount --pid --uts --ipc --fork --mount-proc --kill-child bash "$0" "$@"
fi
# The cgroup namespace comes apart from the others, so that the unshare that waits above is not in the node's cgroup.
if [[ -z ${IN_NODE_CGROUP:-} ]]; then
  "join_$version"
  IN_NODE_CGROUP=1 exec unshare --cgroup bash "$0" "$@"
fi

hostname "$name"
"mount_$version"

mkdir -p "$dir"/{lib,log/workload,sysctl}
mount -t tmpfs none /run
mount --bind "$dir/lib" /var/lib
mount --bind "$dir/log" /var/log
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  cat "/proc/sys/$setting" >"$dir/sysctl/${setting##*/}"
  mount --bind "$dir/sysctl/${setting##*/}" "/proc/sys/$setting"
done
mount --make-rshared /

# All nodes share the processors, so the start of many containers would otherwise hold up kube-proxy and the pods that serve.
nice -n 15 containerd --config "$dir/containerd.toml" &>"$dir/containerd.log" &
until ctr version &>/dev/null; do sleep 0.1; done
for image in "$dir"/../images/*.tar; do
  ctr --namespace k8s.io images import "$image"
done
kubelet --config "$dir/kubelet.yaml" --kubeconfig "$dir/kubeconfig" --node-ip "$address" &>"$dir/kubelet.log" &
kube-proxy --kubeconfig "$dir/kubeconfig" --proxy-mode nftables --cluster-cidr "$pods" \
  --conntrack-max-per-core 0 --oom-score-adj 0 &>"$dir/kube-proxy.log" &
wait -n
