namespace: shop
resources:
- job.yaml
