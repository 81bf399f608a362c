# A folder on the pod's own node for each claim, under /opt/local-path-provisioner. Nothing is replicated.
name: local-path
masters: [192.0.2.11]
workers: [192.0.2.21, 192.0.2.22]

manifests:
  - https://raw.githubusercontent.com/rancher/local-path-provisioner/v0.0.37/deploy/local-path-storage.yaml
default_storage_class: local-path
