apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: notes.v1.0.0
  annotations:
    alm-examples: '[{"apiVersion": "acme.example.com/v1", "kind": "Note", "metadata": {"name": "first"}, "spec": {"text": "hi"}}]'
spec:
  version: 1.0.0
  displayName: Notes
  description: Stands for the reader's own operator in the manual. It only sleeps.
  provider: {name: Acme}
  customresourcedefinitions:
    owned: [{name: notes.acme.example.com, version: v1, kind: Note, description: A note.}]
  installModes: [{type: AllNamespaces, supported: true}]
  install:
    strategy: deployment
    spec:
      deployments:
        - name: notes
          spec:
            selector:
              matchLabels: {app: notes}
            template:
              metadata:
                labels: {app: notes}
              spec:
                terminationGracePeriodSeconds: 1
                containers:
                  - {name: operator, image: "registry.inside/acme/notes:1", command: [sleep, "86400"]}
