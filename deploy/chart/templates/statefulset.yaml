apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "veilmatch.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: {{ int .Values.shards }}
  # No shard is ready until all are, so they start together and are replaced together.
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {{- include "veilmatch.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "veilmatch.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: shard
          image: {{ quote .Values.image }}
          args: [dedup, serve, --config, /etc/veilmatch/node.toml, --shard, $(SHARD), --listen, "0.0.0.0:7400"]
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports:
            - {name: tls, containerPort: 7400}
            {{- if .Values.metricsPort }}
            - {name: metrics, containerPort: {{ int .Values.metricsPort }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: tls, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: tls, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: tls, scheme: HTTPS}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/veilmatch, readOnly: true}
            - {name: key, mountPath: /run/veilmatch/key, readOnly: true}
            - {name: postgres, mountPath: /run/veilmatch/postgres, readOnly: true}
            - {name: scratch, mountPath: /var/lib/veilmatch}
            # A folder within the volume, since its lost+found would pass for a backup and block a refresh.
            - {name: backups, mountPath: /var/lib/veilmatch/backups, subPath: backups}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}
        # Mode 0440: a Secret's files are root's, and the shard reads them through fsGroup.
        - name: key
          secret: {secretName: {{ quote .Values.keySecret }}, defaultMode: 288}
        - name: postgres
          secret: {secretName: {{ quote .Values.postgres.secret }}, defaultMode: 288}
        - name: scratch
          emptyDir: {sizeLimit: {{ quote .Values.scratchSize }}}
  # Every pod must have a claim, but only shard 0 uses its own, which backups.yaml makes at full size.
  volumeClaimTemplates:
    - metadata: {name: backups}
      spec: {{- include "veilmatch.claim" (dict "size" "1Gi" "class" .Values.backups.storageClass) | nindent 8 }}
