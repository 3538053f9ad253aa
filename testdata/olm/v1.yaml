apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata:
  name: community
  labels:
    tier: trusted
spec:
  priority: 100
  availabilityMode: Available
  source:
    type: Image
    image:
      ref: registry.inside/mirror/community:v1
      pollIntervalMinutes: 10
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata:
  name: argocd
spec:
  namespace: argocd
  serviceAccount:
    name: argocd-installer
  progressDeadlineMinutes: 20
  install:
    preflight:
      crdUpgradeSafety:
        enforcement: None
  config:
    configType: Inline
    inline:
      watchNamespace: apps
  source:
    sourceType: Catalog
    catalog:
      packageName: argocd-operator
      version: ">=0.6 <1"
      channels:
        - alpha
      upgradeConstraintPolicy: SelfCertified
      selector:
        matchLabels:
          tier: trusted
