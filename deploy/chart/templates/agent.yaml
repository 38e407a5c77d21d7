{{- with $role := (include "lastcall.roles" . | fromJson).agent }}
{{- $context := dict "root" $ "role" $role }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: {{ quote $.Release.Namespace }}
  {{- include "lastcall.metadata" $context | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lastcall.selector" $ | nindent 6 }}
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # More than one, so that a few dying nodes do not stall a rollout.
    rollingUpdate: {maxUnavailable: 25%}
  template:
    {{- include "lastcall.pod" $context | nindent 4 }}
{{- end }}
