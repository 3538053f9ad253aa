# shellcheck shell=bash
# Finds the programs that the scripts and tests need, and installs those that are missing. Source it, then call `need`.
# With FERRY_NO_INSTALL=1 nothing is installed.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ferry
# Ours come first, so that kubectl matches the API server. crates/testkit searches in the same order.
PATH=$CACHE/tools/bin:$CACHE/debian/usr/bin:$CACHE/debian/bin:$PATH:/usr/sbin:/sbin
# FERRY_KUBE=1.29 chooses another Kubernetes.
USUAL_KUBE=1.34
PATH=$CACHE/kube-${FERRY_KUBE:-$USUAL_KUBE}/bin:$PATH
PATH+=:$CACHE/linters/bin # last, because they bring a Python of their own

# shellcheck disable=SC2034 # used by the scripts that source this one
{
  API_PROGRAMS=(etcd kube-apiserver kube-controller-manager kubectl openssl setpriv setsid)
  NODE_PROGRAMS=("${API_PROGRAMS[@]}" kube-scheduler kubelet kube-proxy containerd runc cni-plugins coredns
    docker-registry crane busybox iptables ip nsenter unshare)
}

# sources PROGRAM: where it comes from, as words of the form METHOD:PACKAGE[,PACKAGE].
# Daemons are unpacked from Debian's packages and not installed, which needs no root and sets up no service.
sources() {
  case $1 in
    docker-registry | containerd | runc) echo "unpack:$1" ;;
    ctr) echo unpack:containerd ;;
    etcd) echo unpack:etcd-server conda:etcd ;;
    busybox) echo unpack:busybox-static ;;
    cni-plugins) echo unpack:containernetworking-plugins ;;
    kube-apiserver | kube-controller-manager | kube-scheduler) echo "conda:kubernetes-server=$USUAL_KUBE,kubernetes-client=$USUAL_KUBE" ;;
    kubelet | kube-proxy) echo "conda:kubernetes-node=$USUAL_KUBE" ;;
    kubectl) echo "conda:kubernetes-client=$USUAL_KUBE" ;;
    helm) echo conda:kubernetes-helm ;;
    go) echo conda:go-nocgo=1.26 ;;
    gpg) echo apt:gnupg ;;
    cosign) echo conda:cosign=3 ;;
    coredns | crane | gitea | oras | trivy) echo "conda:$1" ;;
    curl | openssl | shellcheck | skopeo | zstd) echo "apt:$1 conda:$1" ;;
    mypy) echo apt:mypy linter:mypy ;;
    cargo-deny | ruff) echo "linter:$1" ;;
    pyyaml) echo apt:python3-yaml conda:pyyaml ;;
    xz) echo apt:xz-utils conda:xz ;;
    ip) echo apt:iproute2 ;;
    script) echo apt:bsdutils ;;
    nsenter | setpriv | setsid | unshare) echo apt:util-linux ;;
    *) echo "apt:$1" ;;
  esac
}

cni_folder() {
  local folder
  for folder in "${CNI_PATH:-}" "$CACHE/debian/usr/lib/cni" /usr/lib/cni /opt/cni/bin; do
    [[ -n $folder && -x $folder/bridge ]] && echo "$folder" && return
  done
  return 1
}

have() {
  case $1 in
    busybox) type -P busybox && ! ldd "$(type -P busybox)" ;; # it goes into an empty image, so it must be static
    cni-plugins) cni_folder ;;
    pyyaml) python3 -s -c 'import yaml' ;; # tests run it with another home
    *) type -P "$1" ;;
  esac &>/dev/null
}

# missing PROGRAM...: prints those that are not there.
missing() {
  local program
  for program; do have "$program" || echo "$program"; done
}

# Whether this user may make the namespaces and cgroups of a node with real pods.
can_run_pods() {
  [[ $EUID == 0 && -w /sys/fs/cgroup/cgroup.procs || $EUID == 0 && -w /sys/fs/cgroup/memory ]] &&
    unshare --net --mount --pid --fork true 2>/dev/null
}

# A loopback port below the ephemeral range that nothing is listening on.
free_port() {
  local port
  while :; do
    printf -v port %04X $((20000 + RANDOM % 12000))
    grep -qs ":$port " /proc/net/tcp /proc/net/tcp6 || { echo $((16#$port)); return; }
  done
}

# quietly CMD...: shows the end of its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) || { tail -n 5 <<<"$output" >&2; return 1; }
}

install_unpack() {
  local state=$CACHE/apt package
  have apt-get || return
  echo "Unpacking Debian's $* into $CACHE/debian" >&2
  mkdir -p "$state/lists/partial" "$CACHE/debian"
  local apt=(apt-get -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state")
  quietly "${apt[@]}" update
  for package; do
    quietly env -C "$state" "${apt[@]}" download "$package" && dpkg-deb --extract "$state/$package"_*.deb "$CACHE/debian"
  done
  rm -rf "$state"
}

# may_sudo WHAT: asks on the terminal. With no terminal the answer is no, unless FERRY_SUDO=1.
may_sudo() {
  local answer
  have sudo || return
  [[ -z ${FERRY_SUDO:-} ]] || { sudo -n true; return; }
  [[ -t 0 && -t 2 ]] && read -rp "Run \`sudo $1\`? [y/N] " answer && [[ $answer == [yY]* ]] && sudo -v
}

install_apt() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get)
  have apt-get || return
  if [[ $EUID != 0 ]]; then
    may_sudo "apt-get install $*" || return
    apt=(sudo -n "${apt[@]}")
  fi
  echo "Installing with apt: $*" >&2
  quietly "${apt[@]}" update
  quietly "${apt[@]}" install --yes --no-install-recommends "$@"
}

install_conda() { conda_into "$CACHE/tools" "$@"; }
install_linter() { conda_into "$CACHE/linters" "$@"; }

conda_into() {
  local conda action=create
  conda=$(type -P micromamba mamba conda | head -n 1)
  [[ -n $conda ]] || return
  [[ ! -d $1/conda-meta ]] || action=install
  echo "Installing from conda-forge into $1: ${*:2}" >&2
  quietly "$conda" "$action" --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# need PROGRAM...: installs what it can of those that are missing. Fails, naming them, if some are missing still.
need() {
  local method program packages
  for method in unpack apt conda linter; do
    [[ -z ${FERRY_NO_INSTALL:-} ]] || break
    mapfile -t packages < <(
      for program in $(missing "$@"); do sources "$program"; done |
        tr ' ' '\n' | sed -n "s/^$method://p" | tr , '\n' | sort -u)
    ((${#packages[@]} == 0)) || "install_$method" "${packages[@]}" || true
    hash -r
  done
  mapfile -t packages < <(missing "$@" | sort -u)
  ((${#packages[@]} == 0)) || {
    echo "Not on PATH, and not installed by apt, micromamba, mamba or conda: ${packages[*]}" >&2
    return 1
  }
}

# need_kube VERSION: installs that Kubernetes beside the usual one.
need_kube() {
  [[ $1 != "$USUAL_KUBE" && ! -x $CACHE/kube-$1/bin/kube-apiserver ]] || return 0
  [[ -z ${FERRY_NO_INSTALL:-} ]] && conda_into "$CACHE/kube-$1" "kubernetes-server=$1" && return
  echo "Kubernetes $1 is not installed in $CACHE/kube-$1" >&2
  return 1
}

# Puts the workspace's binaries on PATH: those in FERRY_BIN, or else a fresh build.
# The whole workspace is built, because `-p` would build the dependencies again with other features.
use_binaries() {
  if [[ -z ${FERRY_BIN:-} ]]; then
    (cd "$ROOT" && cargo build --workspace --locked) || return
    FERRY_BIN=$(cd "$ROOT" && realpath "${CARGO_TARGET_DIR:-target}/debug")
  fi
  PATH=$(realpath "$FERRY_BIN"):$PATH
}
