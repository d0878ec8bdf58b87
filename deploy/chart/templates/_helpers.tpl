{{- define "veilmatch.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "veilmatch.blocks" -}}
{{- range . }}
- ipBlock: {cidr: {{ quote . }}}
{{- end }}
{{- end }}
