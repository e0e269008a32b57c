contexts: [staging]
inventory: shop-staging/shop
