{{- with $role := (include "lastcall.roles" . | fromJson).controller }}
{{- $context := dict "root" $ "role" $role }}
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: {{ quote $.Release.Namespace }}
  {{- include "lastcall.metadata" $context | nindent 2 }}
spec:
  replicas: {{ int $role.values.replicas }}
  selector:
    matchLabels:
      {{- include "lastcall.selector" $ | nindent 6 }}
      app.kubernetes.io/component: controller
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ ternary 1 0 (gt (int $role.values.replicas) 1) }}}
  template:
    {{- include "lastcall.pod" $context | nindent 4 }}
{{- end }}
