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
        {{- include "veilmatch.blocks" (concat .Values.network.peers .Values.network.monitors) | indent 8 }}
  egress:
    - ports: [{port: 7400}]
      to:
        - podSelector:
            matchLabels: {{- include "veilmatch.labels" . | nindent 14 }}
    # The other parties choose their own ports.
    - to: {{- include "veilmatch.blocks" .Values.network.peers | indent 8 }}
    - ports: [{port: {{ int .Values.postgres.port }}}]
      to: {{ toJson .Values.network.postgres }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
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
