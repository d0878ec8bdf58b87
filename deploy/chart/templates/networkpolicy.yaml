apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "veilmatch.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "veilmatch.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7400}]
      from:
        - podSelector:
            matchLabels: {{- include "veilmatch.labels" . | nindent 14 }}
        {{- include "veilmatch.blocks" .Values.network.peers | indent 8 }}
    {{- if .Values.metricsPort }}
    {{- if not .Values.network.monitors }}
    {{- fail "metricsPort needs network.monitors" }}
    {{- end }}
    - ports: [{port: {{ int .Values.metricsPort }}}]
      from: {{- include "veilmatch.blocks" .Values.network.monitors | indent 8 }}
    {{- end }}
  egress:
    - ports: [{port: 7400}]
      to:
        - podSelector:
            matchLabels: {{- include "veilmatch.labels" . | nindent 14 }}
    # The other parties choose their own ports.
    - to: {{- include "veilmatch.blocks" .Values.network.peers | indent 8 }}
    - ports: [{port: {{ int .Values.postgres.port }}}]
      to: {{ toJson .Values.network.postgres }}
    - ports:
        {{- range .Values.network.dnsPorts }}
        - {port: {{ int . }}, protocol: UDP}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
      {{- with .Values.network.dns }}
      to: {{ toJson . }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-stations
  labels: {{- include "veilmatch.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      statefulset.kubernetes.io/pod-name: {{ .Release.Name }}-0
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7400}]
      from: {{- include "veilmatch.blocks" .Values.network.stations | indent 8 }}
