apiVersion: apiextensions.k8s.io/v1beta1
kind: CustomResourceDefinition
metadata:
  name: olds.example.com
  creationTimestamp: null
spec:
  group: example.com
  version: v1
  names: {kind: Old, plural: olds}
  subresources: {status: {}}
  additionalPrinterColumns:
    - {name: Port, type: string, JSONPath: .spec.port}
  validation:
    openAPIV3Schema:
      properties:
        kind: {description: It has no type.}
        metadata: {type: object, description: Not allowed in v1.}
        spec:
          oneOf: [{required: [port]}, {required: [socket]}]
          properties:
            port: {anyOf: [{type: integer}, {type: string}]}
            socket: {type: string, x-ui-hint: text}
            tags: {type: array, uniqueItems: false}
            ports:
              type: array
              x-kubernetes-list-type: map
              x-kubernetes-list-map-keys: [port, protocol]
              items: {type: object, required: [port], properties: {port: {type: integer}, protocol: {type: string}}}
            free: {description: Anything.}
            nested: {type: object, properties: {known: {type: string}}, additionalProperties: true}
status: {storedVersions: null}
---
apiVersion: apiextensions.k8s.io/v1beta1
kind: CustomResourceDefinition
metadata: {name: applications.app.k8s.io}
spec:
  group: app.k8s.io
  version: v1
  names: {kind: Application, plural: applications}
  preserveUnknownFields: false
  validation:
    openAPIV3Schema: {type: object, properties: {spec: {type: object, additionalProperties: true}}}
---
kind: ClusterRole
metadata: {name: reader, namespace: placeholder, resourceVersion: "12"}
rules: [{nonResourceURLs: [/metrics], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: demo}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: demo, labels: {version: 2}}
---
apiVersion: v1
kind: Service
metadata: {name: demo-service}
spec:
  ports: [{port: 8080}, {name: https, port: 443}]
---
apiVersion: policy/v1beta1
kind: PodDisruptionBudget
metadata: {name: demo}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: demo}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: elsewhere}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {containers: [{name: agent, image: quay.io/acme/agent:1}]}
