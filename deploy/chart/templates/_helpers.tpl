{{- define "veilmatch.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "veilmatch.blocks" -}}
{{- range . }}
- ipBlock: {cidr: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "veilmatch.claim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ quote .size }}}
{{- with .class }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}
