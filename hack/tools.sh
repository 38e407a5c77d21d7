#!/usr/bin/env bash
# Installs the programs that tests and linters need into .tools/bin.
#
#   hack/tools.sh [GROUP]...      every group but nodes, if none is named
#
# A program that is already at hand is left alone. One that cannot be fetched
# is a warning, since the tests that need it skip; with CI=true it is an error.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.tools
bin=$tools/bin
mkdir -p "$bin"

kubernetes=1.34

have() {
  local name
  for name; do
    [[ -x ${KUBEBUILDER_ASSETS:-$bin}/$name || -x $bin/$name ]] || command -v "$name" >/dev/null || return 1
  done
}

# conda_env NAME PACKAGE... creates .tools/NAME from conda-forge.
conda_env() {
  local prefix=$tools/$1 client
  shift
  for client in micromamba mamba conda; do
    command -v "$client" >/dev/null || continue
    echo "Installing $* with $client" >&2
    rm -rf "$prefix"
    "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null && return
  done
  return 1
}

# link DIR PROGRAM... makes programs of DIR visible in .tools/bin.
link() {
  local dir=$1 name
  shift
  for name; do
    [[ -x $dir/$name ]] && ln -sf "$dir/$name" "$bin/$name" || return 1
  done
}

# from_conda NAME "PROGRAM..." PACKAGE...
from_conda() {
  local name=$1 programs
  read -ra programs <<<"$2"
  shift 2
  have "${programs[@]}" || { conda_env "$name" "$@" && link "$tools/$name/bin" "${programs[@]}"; }
}

# from_go PACKAGE@VERSION builds a Go program. PATH does not count here, as
# generated code records its generator's version.
from_go() {
  local name stamp
  name=$(basename "${1%@*}")
  stamp=$tools/$name.version
  [[ -x $bin/$name && $(cat "$stamp" 2>/dev/null) == "$1" ]] && return
  echo "Installing $1" >&2
  GOBIN=$bin CGO_ENABLED=0 go install "$1" && echo "$1" >"$stamp"
}

# from_envtest provides etcd and the API server, but no scheduler or controller manager.
from_envtest() {
  local dir
  have etcd kube-apiserver && return
  from_go sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 &&
    dir=$("$bin/setup-envtest" use "$kubernetes.x" --bin-dir "$tools/envtest" -p path) &&
    link "$dir" etcd kube-apiserver kubectl
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# from_debian "PROGRAM..." PACKAGE... is for what conda-forge cannot give. It installs for the whole machine, so it needs root.
from_debian() {
  local programs apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  read -ra programs <<<"$1"
  shift
  have "${programs[@]}" && return
  if ((EUID != 0)) && [[ ${CI:-} == true ]]; then
    apt=(sudo "${apt[@]}")
  elif ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    echo "Some tests need these Debian packages, or their like: sudo apt-get install $*" >&2
    return 1
  fi
  echo "Installing $* with apt-get" >&2
  "${apt[@]}" update && "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
}

install_cluster() {
  local programs="etcd kube-apiserver kube-scheduler kube-controller-manager kubectl"
  from_conda cluster "$programs" etcd "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" && return
  from_envtest
  return 1
}

# server_from_debian PROGRAM PACKAGE stops the server, which Debian starts once it is installed and at every boot. The tests start their own.
server_from_debian() {
  have "$1" && return
  from_debian "$1" "$2" && as_root update-rc.d "$1" disable && as_root invoke-rc.d "$1" stop
}

# Another build of containerd and runc, such as Docker's, is left in place.
install_nodes() {
  from_debian "containerd ctr runc" containerd runc &&
    from_debian "ip nft conntrack sysctl dbus-daemon /usr/lib/cni/bridge" iproute2 nftables conntrack procps dbus-daemon containernetworking-plugins &&
    from_conda cluster "etcd kube-apiserver kube-scheduler kube-controller-manager kubectl kubelet kube-proxy" etcd "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" &&
    from_conda valkey "valkey-server valkey-cli" valkey-server=9 &&
    from_conda routers "traefik coredns" traefik coredns &&
    server_from_debian haproxy haproxy &&
    server_from_debian nginx nginx-light &&
    install_helm
}

# It reads files at fixed paths, so it works only when installed for the whole machine.
install_debian() { from_debian prometheus-alertmanager prometheus-alertmanager; }
install_imds() { from_go github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock@v1.13.0; }
install_moto() { from_conda moto moto_server moto flask flask-cors; }
install_helm() { from_conda helm helm kubernetes-helm; }
install_cfn() { from_conda cfn cfn-lint cfn-lint; }
install_tofu() { from_conda tofu tofu opentofu; }
install_api() { from_go golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f; }
install_lint() { from_conda lint golangci-lint golangci-lint=2.12 && from_conda actionlint actionlint actionlint=1.7; }
install_goreleaser() { from_conda goreleaser goreleaser goreleaser=2.11; }
install_release() { install_goreleaser && from_conda release "cosign syft" cosign=3.0 syft=1; }

install_proto() {
  from_conda buf buf buf &&
    from_go "google.golang.org/protobuf/cmd/protoc-gen-go@$(go -C "$root" list -m -f '{{.Version}}' google.golang.org/protobuf)" &&
    from_go google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
}

# The interpreter gets a name of its own, so that the system's python3 cannot shadow it.
install_python() {
  have python3-grpc ||
    { conda_env python python grpcio grpcio-tools protobuf && ln -sf "$tools/python/bin/python3" "$bin/python3-grpc"; }
}

(($#)) || set -- cluster imds moto helm release cfn tofu python debian lint api proto
missing=()
for group; do
  if ! declare -F "install_$group" >/dev/null; then
    echo "$0: there is no tool group '$group'; see the install_ functions in this script" >&2
    exit 2
  fi
  "install_$group" || missing+=("$group")
done

if ((${#missing[@]})); then
  echo "WARNING: could not install all of: ${missing[*]}. Most of these need micromamba, mamba or conda on PATH; debian and nodes need apt-get and root." >&2
  [[ ${CI:-} != true ]]
fi
