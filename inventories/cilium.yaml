# Cilium as the pod network, in place of kube-proxy too. It enforces NetworkPolicy.
name: cilium
masters: [192.0.2.11]
workers: [192.0.2.21, 192.0.2.22]

network:
  cni: cilium
  kube_proxy: false
  values:
    hubble: {relay: {enabled: true}}
