# Calico as the pod network, through its operator. It enforces NetworkPolicy.
name: calico
masters: [192.0.2.11]
workers: [192.0.2.21, 192.0.2.22]

network:
  cni: calico
  values:
    installation: {controlPlaneReplicas: 1}
