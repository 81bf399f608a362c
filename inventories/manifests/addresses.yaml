# Free addresses on the nodes' own segment. One node at a time answers for each.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: site, namespace: metallb-system}
spec:
  addresses: [192.0.2.200-192.0.2.220]
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: site, namespace: metallb-system}
spec:
  ipAddressPools: [site]
