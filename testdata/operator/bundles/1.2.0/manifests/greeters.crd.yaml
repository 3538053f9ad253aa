apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greeters.greeter.example.com
spec:
  group: greeter.example.com
  scope: Namespaced
  names: {kind: Greeter, listKind: GreeterList, plural: greeters, singular: greeter}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [name]
              properties:
                name: {type: string, description: Whom to greet.}
                greeting: {type: string, description: What to say instead of Hello.}
                replicas: {type: integer, minimum: 0, description: How many pods to run.}
