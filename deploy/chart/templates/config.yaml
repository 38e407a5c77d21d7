{{- range $role := include "lastcall.roles" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ quote $.Release.Namespace }}
  {{- include "lastcall.metadata" (dict "root" $ "role" $role) | nindent 2 }}
  annotations:
    lastcall.dev/service-account: {{ quote $role.account }}
data:
  lastcall.yaml: |
    {{- toYaml $role.config | nindent 4 }}
{{- end }}
{{- with .Values.webhook.url }}
---
apiVersion: v1
kind: Secret
metadata:
  namespace: {{ quote $.Release.Namespace }}
  name: {{ include "lastcall.name" $ }}-webhook
  labels: {{- include "lastcall.labels" $ | nindent 4 }}
data:
  url: {{ b64enc . | quote }}
{{- end }}
