# Workers with NVIDIA GPUs, kept for the pods that tolerate their taint. The operator brings the driver.
name: gpu
masters: [192.0.2.11]
workers:
  - 192.0.2.21
  - hosts: [192.0.2.31, 192.0.2.32]
    labels: {example.com/pool: gpu}
    taints: ["nvidia.com/gpu=present:NoSchedule"]

charts:
  - name: gpu-operator
    repo: https://helm.ngc.nvidia.com/nvidia
    chart: gpu-operator
    version: v26.7.3
    namespace: gpu-operator
