{{/* A role's pod template. It takes {root, role}. */}}
{{- define "lastcall.pod" -}}
{{- $root := .root -}}
{{- $v := .root.Values -}}
{{- $role := .role -}}
{{- $own := .role.values -}}
{{- $webhook := $v.webhook.existingSecret | default (and $v.webhook.url (print (include "lastcall.name" $root) "-webhook")) -}}
{{- $labels := set (include "lastcall.labels" $root | fromYaml) "app.kubernetes.io/component" $role.name -}}
{{- $annotations := merge (dict "lastcall.dev/config-checksum" (toJson $role.config | sha256sum)) $own.podAnnotations -}}
{{- if eq $role.name "controller" -}}
  {{- /* Otherwise Cluster Autoscaler keeps a node for a pod in kube-system that has no budget. */ -}}
  {{- $annotations = merge $annotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "true") -}}
{{- end -}}
metadata:
  labels: {{- merge $labels $own.podLabels | toYaml | nindent 4 }}
  annotations: {{- $annotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ $role.account | quote }}
  hostNetwork: {{ $own.hostNetwork }}
  dnsPolicy: {{ $own.dnsPolicy }}
  enableServiceLinks: false
  {{- range $key, $value := pick $own "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if eq $role.name "controller" }}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels:
          {{- include "lastcall.selector" $root | nindent 10 }}
          app.kubernetes.io/component: controller
    {{- end }}
  {{- end }}
  {{- with $v.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  {{- with $role.images }}
  # A plugin's image may have no cp, so lastcall lends it its own.
  initContainers:
    - name: copier
      image: {{ include "lastcall.image" $root }}
      args: [copy, /proc/self/exe, /opt/lastcall/.lastcall]
      volumeMounts: [{name: plugins, mountPath: /opt/lastcall}]
      {{- include "lastcall.container" $ | nindent 6 }}
    {{- range $index, $name := keys . | sortAlpha }}
    {{- $plugin := get $role.images $name }}
    - name: plugin-{{ $index }}-{{ regexReplaceAll "[^a-z0-9]" (lower $name) "" | trunc 40 }}
      image: {{ quote $plugin.image }}
      command: [/opt/lastcall/.lastcall]
      args: [copy, {{ quote $plugin.program }}, {{ print "/opt/lastcall/" $name | quote }}]
      volumeMounts: [{name: plugins, mountPath: /opt/lastcall}]
      {{- include "lastcall.container" $ | nindent 6 }}
    {{- end }}
  {{- end }}
  containers:
    - name: lastcall
      image: {{ include "lastcall.image" $root }}
      args:
        - run
        - --config=/etc/lastcall
        - --listen=:{{ int $v.port }}
        - --log-format={{ $v.logFormat }}
        - --log-level={{ $v.logLevel }}
        {{- if eq $role.name "controller" }}
        - --lease-name={{ $role.fullName }}
        {{- with $v.monitoring.risk }}
        {{- if .enabled }}
        - --risk-interval={{ .interval | default "10m" }}
        - --risk-event={{ .event | default "spot-interruption" }}
        - {{ print "--risk-selector=" (.nodeSelector | default "") | quote }}
        {{- end }}
        {{- end }}
        {{- end }}
        {{- with include "lastcall.history" $root | fromJson }}
        - --history-limit={{ int .limit }}
        - --history-age={{ .age }}
        {{- end }}
        {{- if $v.dryRun }}
        - --dry-run
        {{- end }}
      env:
        {{- range $name, $field := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" }}
        - name: {{ $name }}
          valueFrom: {fieldRef: {fieldPath: {{ $field }}}}
        {{- end }}
        {{- with $v.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        - {name: metrics, containerPort: {{ int $v.port }}}
        {{- with $role.sources.nodeRemoval }}
        - {name: evictions, containerPort: {{ include "lastcall.port" (dict "source" . "default" ":9747") }}}
        {{- end }}
        {{- with $role.sources.http }}
        - {name: events, containerPort: {{ include "lastcall.port" (dict "source" . "default" ":8090") }}}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 90
      # Patient, as a node that is being drained can be very busy.
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: {{ ternary "/readyz" "/healthz" $v.strictReadiness }}, port: metrics}
        timeoutSeconds: 5
      {{- include "lastcall.container" . | nindent 6 }}
      volumeMounts:
        - {name: config, mountPath: /etc/lastcall, readOnly: true}
        {{- if $webhook }}
        - {name: webhook, mountPath: /var/run/lastcall/webhook, readOnly: true}
        {{- end }}
        {{- if $role.images }}
        - {name: plugins, mountPath: /opt/lastcall, readOnly: true}
        {{- end }}
        {{- range $index, $name := $v.secrets }}
        - {name: secret-{{ $index }}, mountPath: /secrets/{{ $name }}, readOnly: true}
        {{- end }}
        {{- with $v.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    {{- with $v.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    - {name: config, configMap: {name: {{ $role.fullName }}}}
    {{- with $webhook }}
    - {name: webhook, secret: {secretName: {{ quote . }}}}
    {{- end }}
    {{- if $role.images }}
    - {name: plugins, emptyDir: {}}
    {{- end }}
    {{- range $index, $name := $v.secrets }}
    - {name: secret-{{ $index }}, secret: {secretName: {{ quote $name }}}}
    {{- end }}
{{- end -}}

{{/* What every container has. It takes {root, role}. */}}
{{- define "lastcall.container" -}}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{- toYaml (.role.values.resources | default dict) | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
