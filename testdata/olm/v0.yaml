apiVersion: config.openshift.io/v1
kind: ImageDigestMirrorSet
metadata:
  name: idms-operator-0
spec:
  imageDigestMirrors:
    - source: quay.io/acme
      mirrors:
        - registry.inside/mirror/acme
      mirrorSourcePolicy: NeverContactSource
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata:
  name: acme
  namespace: openshift-marketplace
spec:
  sourceType: grpc
  image: quay.io/acme/index:v4.18
  priority: -10
  displayName: Acme
  updateStrategy:
    registryPoll:
      interval: 1.5h
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata:
  name: shop
  namespace: shop
spec:
  targetNamespaces:
    - shop
  upgradeStrategy: Default
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata:
  name: database
  namespace: shop
  labels:
    team: shop
spec:
  name: etcd
  channel: "4.10"
  source: acme
  sourceNamespace: openshift-marketplace
  installPlanApproval: Manual
  startingCSV: etcdoperator.v0.9.4
  config:
    env:
      - name: LOG
        value: debug
    selector:
      matchLabels:
        app: etcd
