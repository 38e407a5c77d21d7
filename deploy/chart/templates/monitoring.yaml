{{- $name := include "lastcall.name" . }}
{{- $labels := merge (include "lastcall.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "lastcall.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # An agent's counters go with its machine, soon after a run.
      interval: 15s
      # Otherwise the namespace of lastcall_workloads_at_risk would be replaced by that of the pod.
      metricRelabelings:
        - {action: replace, sourceLabels: [exported_namespace], regex: (.+), targetLabel: namespace}
        - {action: labeldrop, regex: exported_namespace}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- $rules := .Files.Get "alerts.yaml" | replace "job=\"lastcall\"" (printf "job=\"%s/%s\"" .Release.Namespace $name) | fromYaml }}
{{- $groups := list }}
{{- range $rules.groups }}
{{- if or (ne .name "lastcall-controller") (and (include "lastcall.roles" $ | fromJson).controller (not $.Values.dryRun)) }}
{{- $groups = append $groups . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}-dashboard
  labels: {{- merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  lastcall.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
