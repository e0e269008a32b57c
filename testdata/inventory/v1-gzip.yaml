apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
  namespace: default
  labels:
    yconverge/inventory: "true"
data:
  version: "1"
binaryData:
  objects.gz: H4sIAAAAAAACA33PwWrDMAwG4Psew+cJYtlOrJ576qHvINtyG7YkpkkZo+zd55SS0h12+yV++KSbOl2ma1E7pd7VRz+mmo48yFw4Sl2NW7431rGm+TyVOl37tZ6Nbhm9A08dgm2sh5CiASc+tCbZRA2pn7fbJnEp81PbS/mcvgcZlz/cA3mQXxI2sUPCrH2ELlsByyjAjBly6yRpRCQxL2LgJZ6f5GEK/1pDf7rwIpsXjfPRulwVS2AzMdTXCJLR5MhLVVMt9+OyfrFTLuvYCHEXTMJofb3lF96MKP1oAQAA
