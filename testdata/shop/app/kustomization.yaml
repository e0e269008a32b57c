namespace: shop
resources:
- ../base
images:
- name: example.test/shop/web
  newTag: 1.4.0
replicas:
- name: web
  count: 2
