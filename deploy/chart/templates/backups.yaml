# It has the name that the StatefulSet looks for, so shard 0 gets this one.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups-{{ .Release.Name }}-0
  labels: {{- include "veilmatch.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "veilmatch.claim" (dict "size" .Values.backups.size "class" .Values.backups.storageClass) | nindent 2 }}
