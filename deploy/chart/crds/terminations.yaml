apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: terminations.lastcall.dev
  labels:
    app.kubernetes.io/name: lastcall
spec:
  group: lastcall.dev
  scope: Cluster
  names: {kind: Termination, listKind: TerminationList, plural: terminations, singular: termination}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Event, type: string, jsonPath: .spec.event}
        - {name: Type, type: string, jsonPath: .spec.instanceType}
        - {name: Zone, type: string, jsonPath: .spec.zone}
        - {name: Outcome, type: string, jsonPath: .spec.outcome}
        - {name: Took, type: string, jsonPath: .spec.took}
        - {name: Pods, type: integer, jsonPath: .spec.podCount}
        - {name: Hurt, type: integer, jsonPath: .spec.hurtCount}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Drill, type: boolean, jsonPath: .spec.drill, priority: 1}
        - {name: Trace, type: string, jsonPath: .spec.traceID, priority: 1}
      schema:
        openAPIV3Schema:
          description: What one run of lastcall did to a node and its pods. It outlives the Node, and may be deleted at any time.
          type: object
          properties:
            spec:
              type: object
              # helm upgrade leaves a CRD as it is, so it has to take the fields of later releases.
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-map-type: atomic
              properties:
                node: {type: string, description: The name of the Node.}
                event: {type: string, description: The type of the event.}
                drill: {type: boolean, description: Whether the event was made up by lastcall trigger.}
                instanceType: {type: string, description: The Node's instance type.}
                zone: {type: string, description: The Node's zone.}
                outcome: {type: string, description: "running, success, failure, timeout, withdrawn or lost."}
                took: {type: string, description: How long the run took.}
                traceID: {type: string, description: The id of the run's trace.}
                podCount: {type: integer, description: How many pods had to leave.}
                hurtCount: {type: integer, description: "How many of them were forced, cut short or left."}
