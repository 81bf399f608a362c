# One way in for HTTP: Envoy Gateway, on an address from MetalLB.
name: gateway
masters: [192.0.2.11]
workers: [192.0.2.21, 192.0.2.22]

manifests:
  - https://raw.githubusercontent.com/metallb/metallb/v0.16.1/config/manifests/metallb-native.yaml
  - manifests/addresses.yaml
  - https://github.com/envoyproxy/gateway/releases/download/v1.9.3/install.yaml
  - manifests/gateway.yaml
