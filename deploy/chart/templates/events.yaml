{{- with $role := (include "lastcall.roles" . | fromJson).controller }}
{{- with $role.sources.http }}
apiVersion: v1
kind: Service
metadata:
  namespace: {{ quote $.Release.Namespace }}
  {{- set (include "lastcall.metadata" (dict "root" $ "role" $role) | fromYaml) "name" (print (include "lastcall.name" $) "-events") | toYaml | nindent 2 }}
spec:
  selector:
    {{- include "lastcall.selector" $ | nindent 4 }}
    app.kubernetes.io/component: controller
  ports:
    - {name: {{ ternary "https" "http" (hasKey . "tls") }}, port: {{ include "lastcall.port" (dict "source" . "default" ":8090") }}, targetPort: events}
{{- end }}
{{- end }}
