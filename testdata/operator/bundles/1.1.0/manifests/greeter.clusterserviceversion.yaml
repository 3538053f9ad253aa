apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: greeter.v1.1.0
  annotations:
    alm-examples: |
      [{"apiVersion": "greeter.example.com/v1", "kind": "Greeter",
        "metadata": {"name": "hello"}, "spec": {"name": "world"}}]
spec:
  version: 1.1.0
  replaces: greeter.v1.0.0
  displayName: Greeter
  description: Runs a pod that logs a greeting for each Greeter.
  provider: {name: ferry}
  keywords: [demo]
  customresourcedefinitions:
    owned:
      - {name: greeters.greeter.example.com, version: v1, kind: Greeter, description: Someone to greet.}
  installModes:
    - {type: AllNamespaces, supported: true}
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: greeter-operator
          rules:
            - {apiGroups: [greeter.example.com], resources: [greeters], verbs: [get, list, watch]}
            - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
      deployments:
        - name: greeter-operator
          spec:
            replicas: 1
            selector:
              matchLabels: {app: greeter-operator}
            template:
              metadata:
                labels: {app: greeter-operator}
              spec:
                serviceAccountName: greeter-operator
                containers:
                  - name: operator
                    image: registry.example.com/greeter/operator:1.1.0
                    env:
                      # Named by tag and left out of relatedImages, as many real bundles do.
                      - name: RELATED_IMAGE_GREETER
                        value: registry.example.com/greeter/greeter:1.1.0
                      - name: WATCH_NAMESPACE
                        valueFrom:
                          fieldRef:
                            fieldPath: metadata.annotations['olm.targetNamespaces']
