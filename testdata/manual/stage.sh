# shellcheck shell=bash
# The world in which the pages of docs/tasks run, inside a node that has no way out. Every step of a page starts by
# sourcing this file, in its own home folder. BUILT is the folder with the workspace's binaries.
#
#   registry.example.com   the node's own registry, through registries.conf
#   registry.redhat.io     the same content behind a login, through registries.conf
#   registry.inside        an empty registry with a private CA
set -euo pipefail
STAGE=$(dirname "${BASH_SOURCE[0]}")
RED_HAT=127.0.0.1:5001
export PATH=$HOME/.local/bin:$PATH COSIGN_PASSWORD=manual

set_stage() {
  [[ -n $NODE_REGISTRY ]] # only a full node sets it, and only there may /etc/hosts change
  mkdir -p .stage .config/containers
  offer_release
  cat >.config/containers/registries.conf <<END
[[registry]]
prefix = "registry.example.com"
location = "$NODE_REGISTRY"
insecure = true

[[registry]]
prefix = "registry.redhat.io"
location = "$RED_HAT"

[[registry]]
location = "$NODE_REGISTRY"
insecure = true
END
  start_inside_registry
  start_red_hat
  "$BUILT/ferry" keygen --out .stage/publisher
  cp .stage/publisher/ferry.pub publisher.pub
  cp -r "$STAGE/notes" bundle
  publish_greeter 1.0.0
}

# The output of scripts/release if FERRY_RELEASE names it, and otherwise links to the built binaries in its shape.
offer_release() {
  if [[ -n ${FERRY_RELEASE:-} ]]; then
    cp "$FERRY_RELEASE"/* .
    return
  fi
  local name=ferry-0-linux-any
  mkdir -p ".stage/$name"/{bin,share}
  ln -s "$BUILT"/ferry{,-verify,-installer} ".stage/$name/bin"
  tar -C .stage -czf "$name.tar.gz" "$name"
  sha256sum "$name.tar.gz" >SHA256SUMS
}

# start_registry NAME HOST PORT CONFIG: it ends with the node.
start_registry() {
  echo "{version: 0.1, $4}" >".stage/$1.yaml"
  setsid docker-registry serve ".stage/$1.yaml" </dev/null &>".stage/$1.log" &
  until (exec 3<>"/dev/tcp/$2/$3") 2>/dev/null; do
    kill -0 $! || { cat ".stage/$1.log"; return 1; }
    sleep 0.1
  done
}

start_inside_registry() {
  local address=${NODE_REGISTRY%:*} new=(openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc)
  "${new[@]}" -subj /CN=inside-ca -addext basicConstraints=critical,CA:TRUE -keyout .stage/ca.key -out ca.pem
  "${new[@]}" -subj /CN=registry.inside -addext subjectAltName=DNS:registry.inside -CA ca.pem -CAkey .stage/ca.key \
    -keyout .stage/tls.key -out .stage/tls.crt
  start_registry inside "$address" 443 "storage: {filesystem: {rootdirectory: .stage/inside}, delete: {enabled: true}},
    http: {addr: '$address:443', tls: {certificate: .stage/tls.crt, key: .stage/tls.key}}"
  install -D ca.pem "$NODE_DIR/certs.d/registry.inside/ca.crt"
  # The node has an /etc/hosts of its own. Pods find the name through their search path, as a Service.
  echo "$address registry.inside" >>/etc/hosts
  kubectl create namespace inside
  kubectl create service clusterip registry --namespace inside --clusterip None --dry-run=client -o yaml |
    sed '/selector:/,+1d' | kubectl apply -f -
  kubectl apply -f - <<END
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [$address]}],
 metadata: {name: registry, namespace: inside, labels: {kubernetes.io/service-name: registry}}}
END
  SSL_CERT_FILE=ca.pem crane copy "$NODE_REGISTRY/node/busybox" registry.inside/acme/notes:1
}

start_red_hat() {
  local bundle=docker://$NODE_REGISTRY/redhat/loki-bundle:1.0.0
  # shellcheck disable=SC2016 # a bcrypt hash
  echo 'ferry:$2b$04$vFPSRw9OpMczKBtZnnDsR.VpDrZz5KHjUiBWeIvgzJFSHobgcGdQO' >.stage/htpasswd
  start_registry red-hat "${RED_HAT%:*}" "${RED_HAT#*:}" "storage: {filesystem: {rootdirectory: $NODE_DIR/state/registry}},
    http: {addr: '$RED_HAT'}, auth: {htpasswd: {realm: stand-in, path: .stage/htpasswd}}"
  echo "{\"auths\": {\"$RED_HAT\": {\"auth\": \"$(printf ferry:open-sesame | base64)\"}}}" >pull-secret.json
  cp -r "$STAGE/notes" .stage/loki
  sed -i 's|registry.inside/acme/notes:1|registry.redhat.io/node/busybox:latest|; s/notes\.v1/loki-operator.v1/
    s/package.v1: notes/package.v1: loki-operator/' .stage/loki/*/*
  "$BUILT/ferry" bundle build .stage/loki "$bundle"
  "$BUILT/ferry" catalog build "$bundle" --out .stage/red-hat
  sed -i "s/$NODE_REGISTRY/registry.redhat.io/g" .stage/red-hat/*/catalog.json
  "$BUILT/ferry" catalog build --from .stage/red-hat --out "docker://$NODE_REGISTRY/redhat/redhat-operator-index:v4.18"
}

# publish_greeter VERSION: upstream releases the versions up to this one.
publish_greeter() {
  "$BUILT/greeter-publish" "docker://$NODE_REGISTRY" --host registry.example.com --newest "$1" --key .stage/publisher/ferry.key
}

# publish_notes VERSION SED_SCRIPT: the reader's own operator gets a new version, with this change.
publish_notes() {
  local bundle=docker://registry.inside/acme/notes-bundle:$1 catalog=docker://registry.inside/acme/catalog:v1
  sed -i -E "s/notes\.v[0-9.]+$/notes.v$1/; s/^  version: .*/  version: $1/; $2" bundle/manifests/*
  ferry bundle build bundle "$bundle"
  ferry catalog build "$bundle" --from "$catalog" --out "$catalog"
  kubectl patch catalog acme --type merge -p "spec: {image: 'registry.inside/acme/catalog@$(digest_of "$catalog")'}"
}

# A chart and a folder of manifests, whose pods only sleep.
make_applications() {
  mkdir -p web/templates worker
  echo '{apiVersion: v2, name: web, version: 1.0.0}' >web/Chart.yaml
  echo 'image: registry.example.com/node/busybox:latest' >web/values.yaml
  sleeper web '{{ .Values.image }}' >web/templates/deployment.yaml
  sleeper worker registry.example.com/node/busybox:latest >worker/deployment.yaml
}

sleeper() { kubectl create deployment "$1" --image NAME --dry-run=client -o yaml -- sleep 9999 | sed "s|image: NAME|image: '$2'|; s/name: NAME/name: app/"; }

# A tool in the reader's folder, and an ISO on a web server that ends with the node.
offer_files() {
  printf '#!/bin/sh\necho oc\n' >oc
  chmod +x oc
  mkdir -p .stage/web
  head -c 3000000 /dev/urandom >.stage/web/boot.iso
  (cd .stage/web && sha256sum boot.iso) >boot.iso.sha256
  setsid busybox httpd -f -p 127.0.0.1:8099 -h .stage/web </dev/null &>.stage/web.log &
  until (exec 3<>/dev/tcp/127.0.0.1/8099) 2>/dev/null; do
    kill -0 $! || { cat .stage/web.log; return 1; }
    sleep 0.1
  done
}

digest_of() { SSL_CERT_FILE=ca.pem crane digest "${1#docker://}"; }

# damage FILE: changes bytes in its middle.
damage() { printf damaged | dd of="$1" bs=1 seek=$(($(stat -c %s "$1") / 2)) conv=notrunc; }

# remove_all EXTENSION: uninstalls it with its CRDs.
remove_all() {
  kubectl patch extension "$1" --type merge -p 'spec: {removal: DeleteAll}'
  kubectl delete extension "$1" --timeout 5m
}

# pose_as_openshift VERSION
pose_as_openshift() {
  kubectl create -f - <<END
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: clusterversions.config.openshift.io},
 spec: {group: config.openshift.io, scope: Cluster, names: {kind: ClusterVersion, plural: clusterversions}, versions: [
  {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
END
  kubectl wait crd/clusterversions.config.openshift.io --for condition=Established --timeout 5m
  kubectl create -f - <<END
{apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {name: version}, status: {desired: {version: $1}}}
END
}

# publish_shop TAG PACKAGE VERSION: a second publisher, with a catalog for each OpenShift minor, releases this version.
publish_shop() {
  local bundle=docker://$NODE_REGISTRY/shop/$2-bundle:$3 source=.stage/shop/$2-$3 catalog=.stage/shop/$1 from=()
  if [[ ! -d $source ]]; then
    mkdir -p .stage/shop
    cp -r "$STAGE/notes" "$source"
    rm "$source/manifests/notes.crd.yaml"
    sed -i "s|registry.inside/acme/notes:1|registry.example.com/node/busybox:latest|; s/1\.0\.0/$3/; s/notes/$2/g
      /^  annotations:/,+1d; /customresourcedefinitions:/,+1d" "$source"/*/*
    "$BUILT/ferry" bundle build "$source" "$bundle"
  fi
  [[ ! -d $catalog ]] || from=(--from "$catalog")
  "$BUILT/ferry" catalog build "$bundle" "${from[@]}" --out "$catalog"
  sed -i "s/$NODE_REGISTRY/registry.example.com/g" "$catalog"/*/catalog.json
  "$BUILT/ferry" catalog build --from "$catalog" --force --out "docker://$NODE_REGISTRY/shop/index:$1"
}

# The first transfer of that publisher's two packages has crossed, and one of them runs.
open_shop() {
  publish_shop v4.18 ledger 1.0.0
  publish_shop v4.18 till 1.0.0
  ferry init registry.example.com/shop/index:v4.18 ledger till --out shop.yaml
  ferry mirror -c shop.yaml --sign-key ferry.key file://shop-may
  ferry import shop-may docker://registry.inside/shop --key ferry.pub --out shop-out
  kubectl apply -f shop-out/cluster-resources/catalogs.yaml -f - <<END
{apiVersion: ferry.airgap/v1, kind: Extension, metadata: {name: ledger}, spec: {package: ledger, namespace: ledger}}
END
  kubectl wait extension/ledger --for condition=Ready --timeout 5m
}
