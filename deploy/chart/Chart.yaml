apiVersion: v2
name: veilmatch-dedup
description: One of the three parties of a veilmatch dedup cluster
type: application
version: 0.2.0
appVersion: 0.2.0
# For the label that gives a pod its index.
kubeVersion: ">=1.28.0-0"
