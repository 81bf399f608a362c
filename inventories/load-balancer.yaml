# Addresses for Services of the type LoadBalancer, from MetalLB.
name: load-balancer
masters: [192.0.2.11]
workers: [192.0.2.21, 192.0.2.22]

manifests:
  - https://raw.githubusercontent.com/metallb/metallb/v0.16.1/config/manifests/metallb-native.yaml
  - manifests/addresses.yaml
