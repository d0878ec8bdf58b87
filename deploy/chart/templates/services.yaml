# Shards must reach each other in order to become ready, so no Service waits for that.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "veilmatch.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "veilmatch.labels" . | nindent 4 }}
  ports:
    - {name: tls, port: 7400}
{{- range $shard := until (int .Values.shards) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $shard }}
  labels: {{- include "veilmatch.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.service.annotations }}
spec:
  type: {{ $.Values.service.type }}
  {{- if ne $.Values.service.type "ClusterIP" }}
  # Keeps callers' own addresses, which the network policy goes by.
  externalTrafficPolicy: Local
  {{- end }}
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $.Release.Name }}-{{ $shard }}
  ports:
    - {name: tls, port: {{ int $.Values.service.port }}, targetPort: tls}
{{- end }}
