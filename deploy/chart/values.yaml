# Which party this is: 1, 2 or 3.
node: 0
# As many as each [[node]] of the cluster file has addresses.
shards: 1
# The image built from the Dockerfile, with its tag.
image: ""
imagePullSecrets: []
# The text of cluster.toml: --set-file cluster=cluster.toml
cluster: ""
# An existing Secret with the entry node.key.
keySecret: veilmatch-key

postgres:
  # As in postgresql://veilmatch@db.example:5432/veilmatch
  url: ""
  # An existing Secret with the entries password and ca.pem.
  secret: veilmatch-postgres
  port: 5432
  purgeHours: 24
  allowUnboundedLog: false

# auto, cpu or cuda. For cards, also ask for nvidia.com/gpu under resources.
backend: auto
# The most shares that a shard keeps in memory. The rest are streamed from its scratch volume.
# Leave 2 GB of the memory limit for everything else.
memoryMb: 14000
scratchSize: 100Gi
# Shard 0 writes backups to a volume that outlives the pod and the release. Each backup holds all the
# party's shares, so pick an encrypted class. An empty class is the Kubernetes cluster's default.
backups:
  size: 100Gi
  storageClass: ""
resources:
  requests: {cpu: 4, memory: 16Gi}
  limits: {memory: 16Gi}
nodeSelector: {}
tolerations: []
affinity: {}

# Each shard has a Service of its own, whose address goes in the cluster file.
service:
  type: LoadBalancer
  port: 7400
  annotations: {}

# Where each pod serves /metrics in plain HTTP to network.monitors. 0 is off, since the counts show verdicts.
metricsPort: 0

# Who may talk to the shards, as CIDR blocks. All else is refused.
network:
  # The other two parties.
  peers: []
  # They reach shard 0 alone.
  stations: []
  # They reach metricsPort alone.
  monitors: []
  # The database, as NetworkPolicy peers: an ipBlock, or selectors if it is in this Kubernetes cluster.
  postgres: []
  # The resolvers, in the same form. None means any, since clusters keep theirs in different places.
  dns: []
  # The ports of the resolvers' pods. OpenShift's use 5353.
  dnsPorts: [53, 5353]
