# The lab's hosts, which `make demo` starts. docs/contributing/testing.md says why each setting is here.
name: lab
version: 1.34.3
ssh: {config: /var/tmp/kbs-lab/ssh_config}
install: {mirror: "http://10.214.0.1:8080"}
runtime:
  containerd: 2.1.9
  runc: 1.3.6
  cni_plugins: 1.9.1
  config: |
    [plugins."io.containerd.grpc.v1.cri"]
    restrict_oom_score_adj = true
registry:
  mirrors: {registry.k8s.io: "http://10.214.0.1:5000"}
network: {cni: bridge}
manifests: [../tests/lab/corefile.yaml]
kubeadm:
  cluster:
    etcd: {local: {imageTag: 3.5.16-0}}
    dns: {imageTag: v1.8.4}
  proxy:
    conntrack: {maxPerCore: 0}

masters: [10.214.0.11]
workers: [10.214.0.21, 10.214.0.22]
