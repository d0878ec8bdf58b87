apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "veilmatch.labels" . | nindent 4 }}
data:
  cluster.toml: {{ toJson .Values.cluster }}
  node.toml: |
    node = {{ .Values.node }}
    listen = "0.0.0.0:7400"
    cluster = "cluster.toml"
    key = "/run/veilmatch/key/node.key"
    data = "/var/lib/veilmatch"
    {{- if .Values.metricsPort }}
    metrics = "0.0.0.0:{{ int .Values.metricsPort }}"
    monitors = {{ toJson .Values.network.monitors }}
    {{- end }}
    backend = {{ toJson .Values.backend }}
    memory_mb = {{ int64 .Values.memoryMb }}

    [postgres]
    url = {{ toJson .Values.postgres.url }}
    ca = "/run/veilmatch/postgres/ca.pem"
    password_file = "/run/veilmatch/postgres/password"
    purge_hours = {{ int .Values.postgres.purgeHours }}
    allow_unbounded_log = {{ .Values.postgres.allowUnboundedLog }}

    [dial]
    {{ .Values.node }} = "{{ .Release.Name }}-0.{{ .Release.Name }}:7400"
