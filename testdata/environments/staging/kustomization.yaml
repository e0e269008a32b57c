namespace: shop-staging
resources: [namespace.yaml, ../base]
