# shellcheck shell=bash
# The stage for scripts/demo: its output, its background processes, and what stands in for a missing cluster.

unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
BOLD='' PLAIN=''
[[ ! -t 1 || -n ${NO_COLOR:-} ]] || BOLD=$'\e[1m' PLAIN=$'\e[0m'
LEFT_OUT=()
declare -A BACKGROUND=()

die() { echo "demo: $*" >&2; exit 1; }
step() { printf '\n%s== %s%s\n' "$BOLD" "$1" "$PLAIN"; shift; (($# == 0)) || printf '%s\n' "$@"; }
left_out() { LEFT_OUT+=("$1"); echo "Left out: $1"; }

show() {
  local word line=''
  for word; do
    [[ $word =~ ^[[:alnum:]@%+=:,./_-]+$ ]] || word="'$word'"
    line+=" $word"
  done
  printf '\n%s$%s%s\n' "$BOLD" "$line" "$PLAIN"
}

# run CMD...: shows a command, and runs it on the connected side.
run() { show "$@"; "$@"; }
# inside CMD...: shows a command, and runs it beyond the gap.
inside() { show "$@"; silently_inside "$@"; }
silently_inside() { if [[ $MODE == serve ]]; then "$@"; else "$ROOT/scripts/node" exec "$WORK/node" "$@"; fi; }
# write FILE: saves standard input, and shows it.
write() { show cat "$1"; tee "$1"; }

# eventually CMD...: repeats a command until it succeeds.
eventually() {
  local deadline=$((SECONDS + 180)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "gave up waiting for: $*"$'\n'"$output"
    sleep 0.5
  done
}

# start NAME CMD...: runs a command in the background until `stop NAME` or the end of the demo.
start() { "${@:2}" </dev/null &>"$WORK/$1.log" & BACKGROUND[$1]=$!; }
stop() { kill "${BACKGROUND[$1]}" 2>/dev/null || true; wait "${BACKGROUND[$1]}" || true; unset "BACKGROUND[$1]"; }

# serve NAME HOST:PORT CMD...: as `start`, and waits until it listens.
serve() {
  start "$1" "${@:3}"
  until (exec 3<>"/dev/tcp/${2/://}") 2>/dev/null; do
    kill -0 "${BACKGROUND[$1]}" 2>/dev/null || die "$1 did not start:"$'\n'"$(<"$WORK/$1.log")"
    sleep 0.1
  done
}

# start_registry NAME HOST:PORT: the distribution registry. It keeps its content when it is stopped.
start_registry() {
  echo "{version: 0.1, storage: {filesystem: {rootdirectory: $WORK/$1}}, http: {addr: '$2'}}" >"$WORK/$1.yaml"
  serve "$1" "$2" docker-registry serve "$WORK/$1.yaml"
}

clean_up() {
  local status=$? name
  trap '' INT TERM
  if ((status != 0 && status < 128)) && [[ -e $WORK/node/kubeconfig ]]; then
    silently_inside kubectl get --request-timeout 10s --all-namespaces -o wide ferry,pods >&2 || true
  fi
  for name in "${!BACKGROUND[@]}"; do stop "$name"; done
  "$ROOT/scripts/node" down "$WORK/node"
  chmod -R u+w "$WORK"
  rm -rf "$WORK"
}

# Sets MODE, unless it is set, to the fullest that this machine can run, and starts its cluster.
start_cluster() {
  local asked=$MODE
  if [[ ${asked:-pods} == pods ]]; then
    MODE=pods
    can_run_pods && need "${NODE_PROGRAMS[@]}" && "$ROOT/scripts/node" up "$WORK/node" >/dev/null && return
    [[ -z $asked ]] || die "a node with pods cannot run here: it needs root, namespaces and cgroups"
  fi
  if [[ ${asked:-api} == api ]]; then
    MODE=api
    need docker-registry "${API_PROGRAMS[@]}" && "$ROOT/scripts/node" up "$WORK/node" --api-only >/dev/null && return
    [[ -z $asked ]] || die "an API server cannot run here"
  fi
  MODE=serve
}

# With no kubelet, no pod ever starts. This reports each one as ready, so that rollouts finish.
stand_in_for_kubelet() {
  local namespace name ready='{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}'
  while sleep 1; do
    kubectl get pods -A --field-selector status.phase=Pending --no-headers | while read -r namespace name _; do
      kubectl -n "$namespace" patch pod "$name" --subresource status -p "$ready" || true
    done || true
  done
}

# publish VERSION: the operator's publisher releases the versions up to VERSION, and signs each image.
publish() {
  if [[ $MODE == serve ]]; then
    run greeter-publish --newest "$1" --key publisher/ferry.key --host "$UPSTREAM" oci:upstream
    serve upstream "$UPSTREAM" ferry serve upstream --listen "$UPSTREAM" --allow-unsigned
  else
    start_registry upstream "$UPSTREAM"
    run greeter-publish --newest "$1" --key publisher/ferry.key "docker://$UPSTREAM"
  fi
}

# carry FOLDER: takes an archive across the gap, to media/FOLDER, which is read-only.
carry() {
  stop upstream
  mkdir -p media
  run cp -r "$1" media/
  chmod -R a-w "media/$1"
  [[ $MODE != pods ]] || silently_inside mount -o bind,ro "media/$1" "media/$1" # permissions do not stop root
  echo "The upstream registry is stopped, and media/$1 is read-only."
}

greets() { [[ $(silently_inside kubectl logs deployment/hello) == *"greeter $1"* ]]; }
image_of() { silently_inside kubectl get -n "$1" "deployment/$2" -o "jsonpath={..containers[0].$3}"; }
runs() { [[ $(image_of default hello image) == "$1" ]]; }

# await_operand VERSION: shows the operand once the operator has started it.
await_operand() {
  local image
  if [[ $MODE == pods ]]; then
    eventually greets "$1"
    eventually one_pod
    inside kubectl logs deployment/hello
  else
    image=$(image_of operators greeter-operator 'env[?(@.name=="RELATED_IMAGE_GREETER")].value')
    [[ -z ${BACKGROUND[operator]:-} ]] || stop operator
    start operator env "RELATED_IMAGE_GREETER=$image" greeter-operator
    eventually runs "$image"
  fi
  inside kubectl get deployment hello -o 'jsonpath={..image}{"\n"}'
}

one_pod() { [[ $(silently_inside kubectl get pods -o name | wc -l) == 1 ]]; }

finish() {
  step "Done in $SECONDS s"
  if ((${#LEFT_OUT[@]})); then printf 'Left out: %s\n' "${LEFT_OUT[@]}"; else echo "Nothing was left out."; fi
  exit
}
