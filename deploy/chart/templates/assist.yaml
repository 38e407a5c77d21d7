{{- if and .Values.assistDrains (not .Values.dryRun) }}
{{- $role := (include "lastcall.roles" . | fromJson).controller }}
{{- $context := dict "root" . "role" $role }}
apiVersion: v1
kind: Service
metadata:
  namespace: {{ quote .Release.Namespace }}
  {{- include "lastcall.metadata" $context | nindent 2 }}
spec:
  selector:
    {{- include "lastcall.selector" . | nindent 4 }}
    app.kubernetes.io/component: controller
  ports:
    - {name: evictions, port: 443, targetPort: evictions}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "lastcall.metadata" $context | nindent 2 }}
webhooks:
  - name: evictions.lastcall.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    # Without lastcall, drains go on.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # The controller adds the caBundle and the path.
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ $role.fullName }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
    {{- if semverCompare ">=1.28.0-0" .Capabilities.KubeVersion.Version }}
    matchConditions:
      - name: not-lastcalls-own
        expression: "!has(object.metadata.annotations) || !('lastcall.dev/own' in object.metadata.annotations)"
    {{- end }}
{{- if semverCompare ">=1.29.0-0" .Capabilities.KubeVersion.Version }}
---
# An eviction keeps its seat in the API server while it waits for the webhook, so the webhook's own requests must not queue behind it.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "lastcall.metadata" $context | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ quote .Release.Namespace }}, name: {{ quote $role.account }}}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], clusterScope: true, namespaces: ["*"]}
{{- end }}
{{- end }}
