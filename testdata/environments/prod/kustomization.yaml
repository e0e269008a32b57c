namespace: shop-prod
resources: [namespace.yaml, ../base]
