node: 1
shards: 2
image: veilmatch:0.2.0
postgres:
  url: postgresql://veilmatch@db.example:5432/veilmatch
network:
  peers: [198.51.100.0/24, 203.0.113.0/24]
  stations: [192.0.2.0/25]
  postgres:
    - ipBlock: {cidr: 10.2.0.5/32}
